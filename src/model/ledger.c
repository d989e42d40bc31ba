#include "model/ledger.h"

#include <utlist.h>

#include "base/hash.h"

struct node *ledger_node(const struct ledger *ledger, const char *name)
{
    struct node *node;
    HASH_FIND_STR(ledger->nodes, name, node);
    return node;
}

struct entry *ledger_entry(const struct ledger *ledger, const char *uid)
{
    struct entry *entry;
    HASH_FIND_STR(ledger->entries, uid, entry);
    return entry;
}

static struct node *need_node(struct ledger *ledger, const char *name)
{
    struct node *node = ledger_node(ledger, name);
    if (!node) {
        node = NEW(node);
        node->name = xstrdup(name);
        node->agent_until = FOREVER;
        node->number = ledger->nodes_made++;
        HASH_ADD_KEYPTR(hh, ledger->nodes, node->name, strlen(name), node);
    }
    return node;
}

static void drop_if_unused(struct ledger *ledger, struct node *node)
{
    if (node->exists || node->bookings || node->agent_until != FOREVER)
        return;
    HASH_DEL(ledger->nodes, node);
    offer_done(&node->offer);
    free(node->name);
    free(node);
}

void card_count(struct card *card, const struct booking *booking, int sign)
{
    struct load load = booking_load(booking, card->uuid);
    load_add(&card->used, (struct load){sign * load.slots, sign * load.memory, sign * load.cores});
    card->loans += booking_grants(booking)->loan ? sign * (int32_t)load.slots : 0;
}

static bool recount_card(struct card *card, const struct booking *bookings)
{
    struct load was = card->used, *now = &card->used;
    *now = (struct load){0};
    card->loans = 0;
    for (const struct booking *booking = bookings; booking; booking = booking->next)
        card_count(card, booking, 1);
    return now->slots < was.slots || now->memory < was.memory || now->cores < was.cores;
}

static void adopt_offer(struct ledger *ledger, struct node *node)
{
    const struct offer *offer = &node->offer;
    uint64_t print = HASH_ALL(0, offer->device_ids, offer->host.cpu, offer->host.memory);
    for (size_t i = 0; i < offer->cards.count; i++) {
        struct card *card = &offer->cards.items[i];
        card->model = mix_model(&ledger->mix, card);
        print = HASH_ALL(hash_text(hash_text(print, card->type), card->mode), card->index,
                         card->numa, card->slots, card->memory, card->cores, card->outside,
                         card->healthy, card->cordoned, card->idle);
    }
    for (size_t i = 0; offer->links && i < offer->cards.count * offer->cards.count; i++)
        print = hash_number(print, offer->links[i]);
    node->offer_print = print;
}

static void summarise(struct node *node)
{
    node->print = HASH_ALL(node->offer_print, node->device_ids_used, node->host_used.cpu,
                           node->host_used.memory);
    node->most_free = 0;
    for (size_t i = 0; i < node->offer.cards.count; i++) {
        const struct card *card = &node->offer.cards.items[i];
        node->print = HASH_ALL(node->print, card->used.slots, card->used.memory, card->used.cores,
                               card->loans);
        node->most_free = max64(node->most_free, card_free_memory(card, card->used));
    }
}

/* May free the node. */
static void recount(struct ledger *ledger, struct node *node)
{
    bool gained = false, has_agent = false, has_ready_agent = false;
    int64_t ids = 0, tallies = 0;
    node->host_used = (struct host){0};
    for (size_t i = 0; i < node->offer.cards.count; i++)
        gained |= recount_card(&node->offer.cards.items[i], node->bookings);
    for (size_t i = 0; i < node->offer.units.count; i++)
        gained |= recount_card(&node->offer.units.items[i], node->bookings);
    for (const struct booking *booking = node->bookings; booking; booking = booking->next) {
        const struct pod *pod = booking->entry->pod;
        ids += pod->device_ids;
        tallies += (int64_t)pod->tallies.count;
        node->host_used = host_sum(node->host_used, pod->host);
        has_agent |= pod->is_agent;
        has_ready_agent |= pod->is_agent && pod->ready;
    }
    bool unready = has_agent && !has_ready_agent;
    if (gained || ids < node->device_ids_used || tallies < node->tallies_used ||
        unready < node->agent_unready)
        node->gained = ++ledger->gains;
    node->device_ids_used = ids;
    node->tallies_used = tallies;
    node->agent_unready = unready;
    summarise(node);
    drop_if_unused(ledger, node);
}

void ledger_put_node(struct ledger *ledger, const char *name, struct offer *offer)
{
    struct node *node = need_node(ledger, name);
    AUTO(offer) fresh = {0};
    if (offer) {
        fresh = *offer;
        *offer = (struct offer){0};
    }
    node->exists = offer;
    node->epoch = ledger->node_epoch;
    if (!offer_equal(&fresh, &node->offer)) {
        struct offer old = node->offer;
        node->offer = fresh;
        fresh = old;
        adopt_offer(ledger, node);
        node->gained = ++ledger->gains;
        recount(ledger, node);
    } else {
        drop_if_unused(ledger, node);
    }
}

bool cut_is_busy(const struct node *node, const struct layout *layout, const struct cut *cut)
{
    AUTO_FREE char *id = node->bookings && !cut->used ? cut_id(layout, cut) : NULL;
    for (const struct booking *booking = node->bookings; id && booking; booking = booking->next)
        if (booking_load(booking, id).slots)
            return true;
    return cut->used;
}

void ledger_expect_plan(struct ledger *ledger, struct node *node, struct layouts *plan, int64_t id)
{
    struct cutting *cutting = node->offer.cutting;
    layouts_done(&cutting->plan);
    cutting->plan = *plan;
    *plan = (struct layouts){0};
    cutting->plan_id = id;
    cutting->state = PLAN_PENDING;
    cutting->print = 0; /* whatever the watch shows next replaces this */
    AUTO(cards) units = {0};
    units_add_slices(&units, &cutting->layouts, &cutting->plan);
    for (size_t i = 0; i < units.count; i++)
        node->offer.units.items[i].healthy = units.items[i].healthy;
    recount(ledger, node);
}

void ledger_sweep_nodes(struct ledger *ledger)
{
    struct node *node, *next;
    HASH_ITER (hh, ledger->nodes, node, next)
        if (node->exists && node->epoch != ledger->node_epoch)
            ledger_put_node(ledger, node->name, NULL);
}

void ledger_put_lease(struct ledger *ledger, const char *name, int64_t until, int64_t now)
{
    struct node *node = need_node(ledger, name);
    if (node->agent_until <= now && until > now)
        node->gained = ++ledger->gains;
    node->agent_until = until;
    node->lease_epoch = ledger->lease_epoch;
    drop_if_unused(ledger, node);
}

void ledger_sweep_leases(struct ledger *ledger, int64_t now)
{
    struct node *node, *next;
    HASH_ITER (hh, ledger->nodes, node, next)
        if (node->lease_epoch != ledger->lease_epoch)
            ledger_put_lease(ledger, node->name, FOREVER, now);
}

void ledger_refuse(struct ledger *ledger, struct entry *entry, struct node *const *nodes,
                   size_t n_nodes)
{
    entry->refused = true;
    entry->refused_at = ledger->gains;
    entry->woken_at = 0;
    entry->doubted = false;
    if (!ledger->has_refused || entry->pod->priority > ledger->most_urgent)
        ledger->most_urgent = entry->pod->priority;
    ledger->has_refused = true;
    entry->n_allowed_words = ledger->nodes_made / 64 + 1;
    free(entry->allowed);
    entry->allowed = xcalloc(entry->n_allowed_words, sizeof *entry->allowed);
    for (size_t i = 0; i < n_nodes; i++)
        if (nodes[i])
            entry->allowed[nodes[i]->number / 64] |= UINT64_C(1) << nodes[i]->number % 64;
}

struct booking *entry_booking_on(const struct entry *entry, const struct node *node)
{
    struct booking *booking = entry->bookings;
    while (booking && booking->node != node)
        booking = booking->sibling;
    return booking;
}

static struct booking *add_booking(struct entry *entry, struct node *node)
{
    struct booking *booking = NEW(booking);
    *booking = (struct booking){.entry = entry, .node = node, .sibling = entry->bookings};
    entry->bookings = booking;
    DL_APPEND(node->bookings, booking);
    return booking;
}

/* A pod that is held on several nodes will run on one, so it is charged for one. */
static void recharge(struct ledger *ledger, struct entry *entry)
{
    bool counts = entry->bookings && !entry->pod->n_units;
    struct load now = counts ? booking_load(entry->bookings, NULL) : (struct load){0};
    ledger_charge(ledger, entry->pod->namespace, entry->charged, now);
    entry->charged = now;
    if (!entry->bookings || entry->pod->node)
        strings_done(&entry->victims);
}

/* Drops the entry's bookings that expire by `by`, but for `keep`. */
static void drop_bookings(struct ledger *ledger, struct entry *entry, const struct booking *keep,
                          int64_t by)
{
    for (struct booking **link = &entry->bookings, *booking; (booking = *link);) {
        if (booking == keep || booking->expires > by) {
            link = &booking->sibling;
            continue;
        }
        *link = booking->sibling;
        DL_DELETE(booking->node->bookings, booking);
        recount(ledger, booking->node);
        grants_done(&booking->held);
        free(booking);
    }
    recharge(ledger, entry);
}

void ledger_release(struct ledger *ledger, struct entry *entry, const struct booking *keep)
{
    drop_bookings(ledger, entry, keep, FOREVER);
}

struct booking *ledger_hold(struct ledger *ledger, struct entry *entry, struct node *node,
                            struct grants *grants, int64_t expires)
{
    struct booking *booking = add_booking(entry, node);
    booking->held = *grants;
    booking->expires = expires;
    *grants = (struct grants){0};
    recount(ledger, node);
    recharge(ledger, entry);
    return booking;
}

/* The hash table's key is the pod's own string, so an entry is filed anew with each pod. */
static void set_pod(struct ledger *ledger, struct entry *entry, struct pod *pod)
{
    if (entry->pod) {
        HASH_DEL(ledger->entries, entry);
        if (!entry->pod->node)
            DL_DELETE(ledger->unbound, entry);
    }
    pod_free(entry->pod);
    entry->pod = pod;
    if (pod) {
        HASH_ADD_KEYPTR(hh, ledger->entries, pod->uid, strlen(pod->uid), entry);
        if (!pod->node)
            DL_APPEND(ledger->unbound, entry);
    }
}

struct entry *ledger_put_pod(struct ledger *ledger, struct pod *pod)
{
    struct entry *entry = ledger_entry(ledger, pod->uid);
    if (!entry) {
        entry = NEW(entry);
        mix_see(&ledger->mix, pod);
    } else if ((entry->pod->node && !pod->node) || !streq(entry->pod->namespace, pod->namespace)) {
        /* Only a restored backup unbinds a pod, and only a false caller moves one's namespace. */
        ledger_release(ledger, entry, NULL);
    }
    set_pod(ledger, entry, pod);
    entry->epoch = ledger->pod_epoch;
    entry->expires = FOREVER;
    if (pod->node) {
        /* The hold becomes the booking in one step, so that the node never seems to gain room. */
        struct node *node = need_node(ledger, pod->node);
        struct booking *booking = entry_booking_on(entry, node);
        /* A hold cannot be preempted, but the pod that it becomes can. */
        ledger->has_refused &= ledger->unbound != NULL;
        if (booking && booking->held.count && may_be_victim(ledger, pod))
            node->gained = ++ledger->gains;
        booking = booking ? booking : add_booking(entry, node);
        booking->expires = FOREVER;
        grants_done(&booking->held);
        recount(ledger, node);
        ledger_release(ledger, entry, booking);
        entry->refused = false;
        free(MOVE(entry->allowed));
        entry->n_allowed_words = 0;
    }
    return entry;
}

struct entry *ledger_meet_pod(struct ledger *ledger, struct pod *pod, int64_t expires)
{
    struct entry *entry = ledger_entry(ledger, pod->uid);
    if (entry && entry->pod->node) {
        pod_free(pod);
        return entry;
    }
    if (entry && entry->expires == FOREVER)
        expires = FOREVER;
    entry = ledger_put_pod(ledger, pod);
    entry->expires = expires;
    return entry;
}

static void remove_entry(struct ledger *ledger, struct entry *entry)
{
    ledger_release(ledger, entry, NULL);
    set_pod(ledger, entry, NULL);
    free(entry->allowed);
    free(entry);
}

void ledger_remove_pod(struct ledger *ledger, const char *uid)
{
    struct entry *entry = ledger_entry(ledger, uid);
    if (entry)
        remove_entry(ledger, entry);
}

void ledger_sweep_pods(struct ledger *ledger)
{
    struct entry *entry, *next;
    HASH_ITER (hh, ledger->entries, entry, next)
        if (entry->epoch != ledger->pod_epoch)
            remove_entry(ledger, entry);
}

void ledger_expire(struct ledger *ledger, int64_t now)
{
    struct entry *entry, *next;
    DL_FOREACH_SAFE (ledger->unbound, entry, next) {
        drop_bookings(ledger, entry, NULL, now);
        if (entry->expires <= now && !entry->bookings)
            remove_entry(ledger, entry);
    }
}

void ledger_done(struct ledger *ledger)
{
    ledger->pod_epoch++;
    ledger->node_epoch++;
    ledger->lease_epoch++;
    ledger_sweep_pods(ledger);
    ledger_sweep_nodes(ledger);
    ledger_sweep_leases(ledger, 0);
    for (int kind = 0; kind < N_RULE_KINDS; kind++) {
        ledger->rule_epoch[kind]++;
        ledger_sweep_rules(ledger, kind);
    }
    mix_done(&ledger->mix);
    memo_done(&ledger->memo);
}
