#include "sched/reserve.h"

#include <assert.h>

#include "sched/eligible.h"
#include "sched/fit.h"

enum {
    MOST_TRIALS = 200, /* nodes on which a pod's devices are fitted, for one reservation */
};

static int64_t seconds_in_ms(double seconds)
{
    return (int64_t)(seconds * 1000);
}

bool pod_is_large(const struct ledger *ledger, const struct pod *pod)
{
    int32_t card = workload_profile_usual_card(&ledger->workload);
    int64_t percent = 0;
    for (size_t i = 0; pod_has_shares(pod) && i < pod->n_requests; i++) {
        const struct request *request = &pod->requests[i];
        if (request->count > 1)
            return true;
        percent += max64(request->cores, INT64_C(100) * request_memory(request, card) / card);
    }
    return percent > 50;
}

/* The pods that a reservation would wait for. */
struct awaited {
    size_t count;
    struct cpu_memory spare; /* once they have gone */
};

static void await(struct awaited *awaited, const struct pod *pod)
{
    awaited->count++;
    awaited->spare = cpu_memory_sum(awaited->spare, pod->cpu_memory);
}

/* The pods on the cards, and as many others as must go for CPU and memory, the youngest first. */
static struct awaited find_awaited(const struct node *node, const struct pod_info *holder,
                                   const struct strings *cards)
{
    struct awaited awaited = {.spare = node_spare(node)};
    struct cpu_memory wanted = holder->pod->cpu_memory;
    if (!node->allocations)
        return awaited;
    for (const struct allocation *each = node->allocations; each; each = each->next)
        if (each->info == holder)
            awaited.spare = cpu_memory_sum(awaited.spare, wanted);
        else if (allocation_drains(each, cards))
            await(&awaited, each->info->pod);
    const struct allocation *each = node->allocations;
    do {
        each = each->prev; /* the first one's is the last */
        const struct pod *pod = each->info->pod;
        bool helps = (pod->cpu_memory.cpu && awaited.spare.cpu < wanted.cpu) ||
                     (pod->cpu_memory.memory && awaited.spare.memory < wanted.memory);
        if (helps && !pod_stays(pod) && each->info != holder && !allocation_drains(each, cards))
            await(&awaited, pod);
    } while (each != node->allocations);
    return awaited;
}

static size_t count_awaited(const struct reservation *reservation)
{
    return find_awaited(reservation->node, reservation->holder, &reservation->cards).count;
}

static bool leaves_card(const struct allocation *allocation, const struct device *card)
{
    return !allocation->is_removed && !pod_stays(allocation->info->pod) &&
           allocation_amounts(allocation, card->uuid).slots;
}

/* Of the node's cards that some pod will leave, the one that has the fewest pods; or NULL. */
static const struct device *least_busy_card(const struct node *node)
{
    const struct device *best = NULL;
    for (size_t i = 0; i < node_cards(node)->count; i++) {
        const struct device *card = &node_cards(node)->items[i];
        if (!card->used.slots || (best && best->used.slots <= card->used.slots))
            continue;
        for (const struct allocation *each = node->allocations; each; each = each->next)
            if (leaves_card(each, card))
                best = card;
    }
    return best;
}

static bool fits_now(const struct cycle *cycle, const struct node *node)
{
    struct unschedulable_reason why;
    return cpu_memory_holds(node_spare(node), cycle->pod->cpu_memory) &&
           fit_pod(cycle, node, NULL, &why);
}

/* Empties one card after another until the pod fits, and adds the cards that it then gets. */
static bool choose_cards(const struct cycle *cycle, struct node *node, struct strings *ret)
{
    AUTO(snapshot) snapshot = snapshot_begin(cycle->ledger);
    AUTO(device_allocations) devices = {0};
    struct unschedulable_reason why;
    while (!fit_pod(cycle, node, &devices, &why)) {
        const struct device *card = least_busy_card(node);
        if (!card)
            return false;
        for (struct allocation *each = node->allocations; each; each = each->next)
            if (leaves_card(each, card))
                snapshot_remove(&snapshot, each);
    }
    for (size_t i = 0; i < devices.count; i++)
        if (!strings_has(ret, devices.items[i].uuid))
            strings_add(ret, devices.items[i].uuid);
    return true;
}

struct node_candidate {
    struct node *node;
    int64_t guess; /* at how many pods must leave */
};

static int least_first(const void *a, const void *b)
{
    return compare64(*(const int64_t *)a, *(const int64_t *)b);
}

/* The shares on the node's emptiest cards. A pod with several cards counts on each. */
static int64_t count_shares_in_the_way(const struct devices *cards, size_t n_wanted)
{
    int64_t shares[MAX_DEVICES], sum = 0;
    for (size_t i = 0; i < cards->count; i++)
        shares[i] = cards->items[i].used.slots;
    qsort(shares, cards->count, sizeof *shares, least_first);
    for (size_t i = 0; i < n_wanted; i++)
        sum += shares[i];
    return sum;
}

static int most_promising_first(const void *left, const void *right)
{
    const struct node_candidate *a = left, *b = right;
    if (a->guess != b->guess)
        return compare64(a->guess, b->guess);
    return compare64(a->node->number, b->node->number);
}

/* A cheap test, which leaves out most nodes that could not take the pod even if they were empty. */
static bool has_cards_for(const struct node *node, const struct pod *pod, size_t n_wanted)
{
    size_t n_suitable = 0;
    for (size_t i = 0; i < node_cards(node)->count; i++) {
        const struct device *card = &node_cards(node)->items[i];
        n_suitable += card_wanted(card->type, card->uuid, pod->constraints) == CARD_FITS &&
                      rules_accept(pod, node, pod->requests, card) &&
                      device_request_memory(card, pod->requests) <= card->memory;
    }
    return n_suitable >= n_wanted && !rules_filter(pod, node) &&
           cpu_memory_holds(node_capacity(node), pod->cpu_memory);
}

/* The nodes that are large enough and are held for no pod ahead. The caller frees the list. */
static struct node_candidate *list_candidates(const struct ledger *ledger,
                                              const struct pod_info *info, size_t *ret_count)
{
    struct node_candidate *candidates = NULL;
    size_t n_wanted = (size_t)info->pod->requests->count;
    *ret_count = 0;
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->exists && !reservation_against(node, info) &&
            has_cards_for(node, info->pod, n_wanted))
            *APPEND(candidates, *ret_count) =
                (struct node_candidate){node, count_shares_in_the_way(node_cards(node), n_wanted)};
    if (candidates)
        qsort(candidates, *ret_count, sizeof *candidates, most_promising_first);
    return candidates;
}

struct room {
    struct node *node;
    struct strings cards;
    int64_t cost; /* how many pods must leave */
};

static void room_done(struct room *room)
{
    strings_done(&room->cards);
}

static void try_node(const struct cycle *cycle, struct node *node, struct room *best)
{
    AUTO(room) next = {.node = node};
    if (!choose_cards(cycle, node, &next.cards))
        return;
    struct awaited awaited = find_awaited(node, cycle->info, &next.cards);
    if (!cpu_memory_holds(awaited.spare, cycle->pod->cpu_memory))
        return;
    next.cost = (int64_t)awaited.count;
    /* The node that was too slow last time is the last choice. */
    if (cycle->info->held.n_timeouts && cycle->info->held.last_node == node->number)
        next.cost += INT32_MAX;
    if (best->node && best->cost <= next.cost)
        return;
    room_done(best);
    *best = next;
    next.cards = (struct strings){0};
}

static size_t count_reservations(const struct ledger *ledger, struct reservation **ret_last)
{
    size_t count = 0;
    *ret_last = NULL;
    for (struct reservation *each = ledger->reservations; each; each = each->next) {
        if (pod_awaits_group(each->holder))
            continue;
        count++;
        if (!*ret_last || !pod_is_ahead_of(each->holder->pod, (*ret_last)->holder->pod))
            *ret_last = each;
    }
    return count;
}

static size_t most_reservations(const struct reserve_round *round)
{
    size_t n_nodes = 0;
    for (const struct node *node = round->ledger->nodes; node; node = node->hh.next)
        n_nodes += node_cards(node)->count > 0;
    double most = (double)n_nodes * round->settings->hold_room_percent / 100;
    if (round->settings->hold_room_percent > 0 && most < 1)
        return 1;
    return (size_t)most;
}

static void drop_surplus(const struct reserve_round *round)
{
    struct reservation *last;
    size_t most = most_reservations(round);
    while (count_reservations(round->ledger, &last) > most)
        ledger_unreserve(round->ledger, last);
}

/* A node that is draining is not given up, so the time to its timeout starts anew. */
static void note_state(const struct reserve_round *round, struct reservation *reservation)
{
    size_t n_awaited = (size_t)max64((int64_t)count_awaited(reservation), 1);
    if (n_awaited < reservation->fewest_awaited)
        reservation->since = round->wall_now;
    if (n_awaited < reservation->fewest_awaited || !reservation->fewest_awaited)
        reservation->fewest_awaited = n_awaited;
    reservation->needs_taint |=
        !cpu_memory_holds(node_spare(reservation->node), reservation->holder->pod->cpu_memory);
}

/* The wait doubles, so that pods for which no node will ever do leave time for the others. */
static struct reservation *pass_over(const struct reserve_round *round, struct pod_info *info)
{
    info->held.not_before = round->wall_now + (RESERVE_PAUSE_MS << info->held.n_passes);
    info->held.n_passes = (uint8_t)min64(info->held.n_passes + 1, RESERVE_MOST_DOUBLINGS);
    return NULL;
}

struct reservation *reserve_for(const struct reserve_round *round, struct pod_info *info,
                                const json_t *spec)
{
    assert(!info->reservation && pod_has_shares(info->pod));
    struct cycle cycle = cycle_begin(round->ledger, info, round->now);
    size_t count, n_trials = 0;
    AUTO_FREE struct node_candidate *candidates = list_candidates(round->ledger, info, &count);
    AUTO(room) best = {0};
    /* A pod that waits beside room has a rule that only kube-scheduler knows, as for a volume. */
    bool has_other_rules = false;
    for (size_t i = 0; i < count && n_trials < MOST_TRIALS; i++) {
        struct node *node = candidates[i].node;
        if ((has_other_rules && !pod_may_run_on(info, node)) ||
            (spec && !pod_spec_allows_node(spec, node)))
            continue;
        n_trials++;
        if (fits_now(&cycle, node))
            has_other_rules = true;
        else
            try_node(&cycle, node, &best);
    }
    if (!best.node || (has_other_rules && !pod_may_run_on(info, best.node)))
        return pass_over(round, info);
    note_state(round, ledger_reserve(round->ledger, info, best.node, &best.cards, round->wall_now));
    drop_surplus(round);
    return info->reservation;
}

static bool is_due(const struct reserve_round *round, const struct pod_info *info)
{
    const struct pod *pod = info->pod;
    if (info->allocations || info->reservation || info->held.not_before > round->wall_now ||
        pod_awaits_group(info))
        return false;
    return pod->is_ours && !pod->fault && !pod->leaving && !pod->nominated && pod->since &&
           round->wall_now - pod->since >= seconds_in_ms(round->settings->hold_room_after) &&
           pod_is_large(round->ledger, pod);
}

struct pod_info *reserve_next(const struct reserve_round *round)
{
    struct pod_info *first = NULL;
    for (struct pod_info *info = round->ledger->unbound; info; info = info->next)
        if ((!first || pod_is_ahead_of(info->pod, first->pod)) && is_due(round, info))
            first = info;
    if (!first)
        return NULL;
    struct reservation *last;
    if (count_reservations(round->ledger, &last) < most_reservations(round))
        return first;
    if (last && pod_is_ahead_of(first->pod, last->holder->pod))
        return first;
    return NULL;
}

/* Each try may last twice as long as the one before, so that any pod that ends is outlasted. */
static int64_t patience(const struct reserve_round *round, const struct pod_info *holder)
{
    return seconds_in_ms(round->settings->hold_room_timeout) << holder->held.n_timeouts;
}

static int64_t deadline_of(const struct reserve_round *round, const struct reservation *reservation)
{
    if (reservation->ready_since)
        return reservation->ready_since + RESERVE_UNCLAIMED_MS;
    return reservation->since + patience(round, reservation->holder);
}

int64_t reserve_next_deadline(const struct reserve_round *round)
{
    int64_t first = FOREVER;
    for (const struct reservation *each = round->ledger->reservations; each; each = each->next)
        if (!pod_awaits_group(each->holder))
            first = min64(first, deadline_of(round, each));
    return first;
}

/* The pause lets the pods that the reservation kept waiting have the room. */
static void time_out(const struct reserve_round *round, struct reservation *reservation)
{
    struct pod_info *holder = reservation->holder;
    holder->held.not_before = round->wall_now + RESERVE_PAUSE_MS;
    if (reservation->ready_since)
        holder->held.not_before = round->wall_now + patience(round, holder);
    holder->held.last_node = reservation->node->number;
    holder->held.n_timeouts = (uint8_t)min64(holder->held.n_timeouts + 1, RESERVE_MOST_DOUBLINGS);
    ledger_unreserve(round->ledger, reservation);
}

/*
 * Whether the holder would fit if the node drained. A card can fail, a quota can shrink, and a pod
 * that stays can take the CPU.
 */
static bool can_still_serve(const struct cycle *cycle, const struct reservation *reservation)
{
    struct awaited awaited = find_awaited(reservation->node, cycle->info, &reservation->cards);
    if (!cpu_memory_holds(awaited.spare, cycle->pod->cpu_memory))
        return false;
    AUTO(snapshot) snapshot = snapshot_begin(cycle->ledger);
    for (struct allocation *each = reservation->node->allocations; each; each = each->next)
        if (allocation_drains(each, &reservation->cards))
            snapshot_remove(&snapshot, each);
    struct unschedulable_reason why;
    return !cycle->pod->fault && !cycle->pod->leaving &&
           fit_pod(cycle, reservation->node, NULL, &why);
}

static void review(const struct reserve_round *round, struct reservation *reservation)
{
    /* A holder with an allocation is about to be bound, or has made room by preemption. */
    if (reservation->holder->allocations || pod_awaits_group(reservation->holder))
        return;
    struct cycle cycle = cycle_begin(round->ledger, reservation->holder, round->now);
    if (!can_still_serve(&cycle, reservation)) {
        ledger_unreserve(round->ledger, reservation);
        return;
    }
    note_state(round, reservation);
    if (!fits_now(&cycle, reservation->node))
        reservation->ready_since = 0;
    else if (!reservation->ready_since)
        reservation->ready_since = round->wall_now;
    if (deadline_of(round, reservation) <= round->wall_now)
        time_out(round, reservation);
}

void reserve_review(const struct reserve_round *round)
{
    if (!round->ledger->reservations)
        return;
    for (struct reservation *each = round->ledger->reservations, *next; each; each = next) {
        next = each->next;
        review(round, each);
    }
    drop_surplus(round);
}

char *reservation_describe(const struct reservation *reservation)
{
    return xprintf("room is held for it on %zu of the cards of %s; pods yet to leave: %zu",
                   reservation->cards.count, reservation->node->name, count_awaited(reservation));
}

static bool fits_but_for_reservation(const struct cycle *cycle, struct node *node)
{
    struct unschedulable_reason why;
    struct reservation *reservation = MOVE(node->reservation);
    bool fits = fit_pod(cycle, node, NULL, &why);
    node->reservation = reservation;
    return fits;
}

/* The holder is not named, since the text goes into an event of another namespace. */
char *reserve_explain(const struct cycle *cycle)
{
    const char *first = NULL;
    for (size_t i = 0; cycle->ledger->reservations && i < cycle->n_nodes; i++) {
        struct node *node = cycle->nodes[i];
        if (node && reservation_against(node, cycle->info) &&
            (!first || strcmp(node->name, first) < 0) && fits_but_for_reservation(cycle, node))
            first = node->name;
    }
    if (!first)
        return NULL;
    return xprintf(
        "it would fit on %s, but that room is held for %s that is ahead of it in line", first,
        ledger_node(cycle->ledger, first)->reservation->holder->group ? "a gang" : "a large pod");
}
