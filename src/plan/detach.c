/* The steps that give cards back: drain, stop, release, detach, recount. */
#include "plan/attach_steps.h"

enum { IDLE_POLL_MS = 1000 };

static bool is_forced(const struct scene *scene, const struct guests *guests)
{
    const struct claim *claim = claim_of(scene, scene->berth->journal.change.owner);
    bool all = claim && claim->force;
    for_each_guest (guest, guests) {
        const struct claim *its = claim_of(scene, guest->owner);
        all &= !guest->leaving || (its && its->force);
    }
    return all;
}

static const char *key_of(const struct guest *guest)
{
    return guest->uuid ? guest->uuid : guest->owner;
}

/* The pool's cards have no claim while no pod waits, and neither have those of a lost request. */
static void time_idle_cards(const struct scene *scene, struct move *move)
{
    json_t *idle = json_object();
    for_each_guest (guest, &move->next.guests) {
        if (claim_of(scene, guest->owner))
            continue;
        json_t *since = json_at(scene->recall->idle, key_of(guest));
        if (!guest_users(scene, guest))
            json_object_set_new(idle, key_of(guest),
                                since ? json_incref(since) : json_integer(scene->now));
        move->again_ms = IDLE_POLL_MS;
    }
    json_decref(scene->recall->idle);
    scene->recall->idle = idle;
}

static bool has_idled(const struct scene *scene, const struct guest *guest)
{
    const json_t *since = json_at(scene->recall->idle, key_of(guest));
    return since && scene->now - json_integer_value(since) >= scene->idle_time;
}

/* What a fabric that names no cards may pull in place of the one that is meant. */
static bool is_sibling(const struct scene *scene, const struct guest *a, const struct guest *b)
{
    return a == b || (!scene->names_cards && model_equals(a->model, b->model));
}

static bool is_due(const struct scene *scene, const struct guests *guests,
                   const struct guest *guest)
{
    if (claim_of(scene, guest->owner))
        return guest_is_gone(scene, guest) || is_surplus(scene, guests, guest);
    for_each_guest (other, guests)
        if (is_sibling(scene, guest, other) && !has_idled(scene, other))
            return false;
    return true;
}

/* Of too many cards, those go first that the fewest pods would miss. */
static int64_t worth(const struct scene *scene, const struct guest *guest)
{
    return guest_is_gone(scene, guest)
               ? -1
               : 2 * (int64_t)guest_users(scene, guest) + !guest_trouble(scene, guest);
}

static const char *why_not_detach(const struct scene *scene, const struct guest *guest)
{
    const struct claim *claim = claim_of(scene, guest->owner);
    if (!guest_suits_fabric(scene, guest))
        return OTHER_FABRIC;
    if (!guest->uuid && scene->node->offer.served && !(claim && claim->force))
        return "cannot tell the fabric's cards from the node's own: list their UUIDs in the "
               "annotation " CLAIM_CARDS;
    return NULL;
}

static struct guest *next_to_go(const struct scene *scene, struct move *move,
                                const struct guest *first)
{
    struct guest *best = NULL;
    for_each_guest (guest, &move->next.guests) {
        /* Cards that merely idle never go in one change with cards whose users must be evicted. */
        bool joins = !first || streq(guest->owner, first->owner) ||
                     (claim_of(scene, guest->owner) && claim_of(scene, first->owner));
        if (guest->leaving || !joins || !is_due(scene, &move->next.guests, guest) ||
            (first && !scene->names_cards && !is_sibling(scene, first, guest)) ||
            (!first && !may_reserve(scene, guest->owner)) ||
            is_set_back(scene, move, DETACHING, guest->owner))
            continue;
        const char *why = why_not_detach(scene, guest);
        if (why)
            recall_set_back(scene->recall, DETACHING, guest->owner, why, scene->now, 0);
        else if (!best || worth(scene, guest) <= worth(scene, best))
            best = guest;
        is_set_back(scene, move, DETACHING, guest->owner);
    }
    return best;
}

static struct guest *first_leaving(const struct guests *guests)
{
    for_each_guest (guest, guests)
        if (guest->leaving)
            return guest;
    return NULL;
}

static bool any_shown_leaves(const struct guests *guests)
{
    for_each_guest (guest, guests)
        if (guest->leaving && guest->shown)
            return true;
    return false;
}

void enter_drain(const struct scene *scene, struct move *move)
{
    const struct guest *first = first_leaving(&move->next.guests);
    for_each_guest (guest, &move->next.guests)
        guest->leaving |= is_sibling(scene, first, guest);
    json_object_clear(scene->recall->refusals);
    move->next.change.count = scene->berth->count;
    move->next.change.cordoned = any_shown_leaves(&move->next.guests) && !scene->berth->cordoned;
    enter_step(scene, move, STEP_DRAIN);
}

bool begin_detach(const struct scene *scene, struct move *move)
{
    time_idle_cards(scene, move);
    struct guest *first = next_to_go(scene, move, NULL);
    for (struct guest *guest = first; guest; guest = next_to_go(scene, move, first))
        guest->leaving = true;
    if (!first)
        return false;
    begin_change(scene, move, first->owner, STEP_DRAIN);
    enter_drain(scene, move);
    return true;
}

static bool node_is_changed(const struct change_record *change)
{
    bool changed = change->cordoned;
    for (size_t i = 0; i < N_DAEMONS; i++)
        changed |= change->labels[i] != NULL;
    return changed;
}

static void restore_node(struct change_record *change)
{
    change->cordoned = false;
    for (size_t i = 0; i < N_DAEMONS; i++)
        free(MOVE(change->labels[i]));
}

/* Leaves the cards attached, and the node as it was. `why` is NULL if that is no failure. */
static void turn_back(const struct scene *scene, struct move *move, const char *why)
{
    struct change_record *change = &move->next.change;
    for_each_guest (guest, &move->next.guests) {
        if (why && guest->leaving)
            recall_set_back(scene->recall, DETACHING, guest->owner, why, scene->now,
                            scene->patience);
        guest->leaving = false;
    }
    if (why)
        announce(move, true, "DetachFailed", "for %s: %s; the node is restored until the next try",
                 change->owner, why);
    strings_done(&move->evictions);
    restore_node(change);
    if (first_expected(&move->next.guests)) /* an attach that was given up is then not over */
        enter_step(scene, move, STEP_FIND);
    else if (change->step == STEP_RELEASE) /* the agent must find what it has let go of */
        enter_step(scene, move, STEP_RECOUNT);
    else
        end_change(move);
}

static bool is_needed_again(const struct scene *scene, const struct guests *guests)
{
    bool claimed = claim_of(scene, scene->berth->journal.change.owner), due = false;
    AUTO(guests) staying = {0};
    for_each_guest (guest, guests)
        guests_add(&staying, *guest)->leaving = false;
    for_each_guest (guest, guests) {
        if (!guest->leaving)
            continue;
        if (!claimed && guest_users(scene, guest))
            return true;
        due |= !claimed || guest_is_gone(scene, guest) ||
               is_surplus(scene, &staying, &staying.items[guest - guests->items]);
    }
    return !due;
}

/* True once no pod has, or is about to get, a card that leaves. */
static bool evict_users(const struct scene *scene, struct move *move, bool forced)
{
    bool clear = true;
    for (const struct booking *booking = scene->node->bookings; booking; booking = booking->next) {
        const struct pod *pod = booking->entry->pod;
        bool user = false;
        for_each_guest (guest, &move->next.guests)
            user |= guest->leaving && guest_is_used_by(scene, guest, booking);
        /* On a dead node a pod never finishes stopping. */
        if (!user || (forced && pod->leaving && !scene->berth->ready))
            continue;
        const char *refusal = pod->leaving ? NULL : json_text_at(scene->recall->refusals, pod->uid);
        if (clear || refusal)
            wait_for(scene, move, refusal, "waiting for pod %s/%s to leave%s%s", pod->namespace,
                     pod->name, refusal ? ": " : "", refusal ? refusal : "");
        if (pod->node && !pod->leaving)
            strings_add(&move->evictions, pod->uid);
        move->again_ms = POD_POLL_MS;
        clear = false;
    }
    return clear;
}

static bool has_report(const struct scene *scene, struct move *move)
{
    const struct report *report = report_of(scene);
    if (!report || report->error)
        wait_for(scene, move, report, "%s", report ? report->error : "waiting for the agent");
    return report && !report->error;
}

static void drain(const struct scene *scene, struct move *move, bool forced)
{
    struct change_record *change = &move->next.change;
    const struct report *report = report_of(scene);
    if (change->by_agent && !report && !forced) {
        wait_for(scene, move, false, "waiting for the agent");
        return;
    }
    /* The agent may have found a card just as it was given up. It has stopped looking by now. */
    if (change->by_agent)
        find_by_report(scene, move, true);
    if (!any_shown_leaves(&move->next.guests)) {
        change->unreleased = true;
        enter_step(scene, move, STEP_DETACH);
        return;
    }
    change->cordoned |= !scene->berth->cordoned;
    for_each_guest (guest, &move->next.guests) {
        const struct seen *card = report && guest->uuid ? report_find(report, guest->uuid) : NULL;
        if (card)
            set_string(&guest->address, card->address);
    }
    /* Under kerf's agent the pods on other cards run on, so the driver and the toolkit stay. */
    for (size_t i = 0; i < N_DAEMONS; i++)
        if (!streq(scene->berth->labels[i], "false") &&
            (daemons[i].only_watches || !change->by_agent))
            set_string(&change->labels[i], scene->berth->labels[i]);
    enter_step(scene, move, STEP_STOP);
}

static void stop(const struct scene *scene, struct move *move, bool forced)
{
    const struct change_record *change = &move->next.change;
    for (const struct booking *booking = scene->node->bookings; booking; booking = booking->next) {
        const struct pod *pod = booking->entry->pod;
        int daemon = daemon_of(pod);
        if (daemon >= 0 && scene->berth->labels[daemon] && (scene->berth->ready || !forced) &&
            (daemons[daemon].only_watches || !change->by_agent)) {
            wait_for(scene, move, false, "waiting for pod %s/%s to stop", pod->namespace,
                     pod->name);
            move->again_ms = POD_POLL_MS;
            return;
        }
    }
    enter_step(scene, move, change->by_agent ? STEP_RELEASE : STEP_DETACH);
}

static void release(const struct scene *scene, struct move *move, bool forced)
{
    bool released = has_report(scene, move);
    bool hopeless = report_of(scene) || !scene->berth->ready || is_overdue(scene);
    if (!released && !(forced && hopeless))
        return;
    for_each_guest (guest, &move->next.guests)
        released &= !guest->leaving || guest->uuid;
    move->next.change.unreleased = !released;
    enter_step(scene, move, STEP_DETACH);
}

static void finish(const struct scene *scene, struct move *move)
{
    struct change_record *change = &move->next.change;
    struct guests *guests = &move->next.guests;
    size_t before = guests->count;
    bool any_shown = any_shown_leaves(guests);
    for (size_t i = guests->count; i--;) {
        if (!guests->items[i].leaving)
            continue;
        json_object_del(scene->recall->setbacks[DETACHING], guests->items[i].owner);
        guests_remove(guests, i);
    }
    json_decref(MOVE(scene->recall->troubles));
    announce(move, false, "CardDetached", "%zu of %zu cards went back to the fabric for %s",
             before - guests->count, before, change->owner);
    restore_node(change);
    if (change->by_agent ? change->unreleased : any_shown)
        enter_step(scene, move, STEP_RECOUNT);
    else
        end_change(move);
}

static void detach(const struct scene *scene, struct move *move)
{
    struct change_record *change = &move->next.change;
    const struct errand *answer = answer_of(scene, ERRAND_DETACH);
    const struct guest *guest = first_leaving(&move->next.guests);
    if (!guest || (answer && answer->outcome == OUTCOME_DONE)) {
        finish(scene, move);
    } else if (is_overdue(scene) && change->by_agent && node_is_changed(change) &&
               !change->unreleased) {
        /* No pod can reach a card that is released, so the node need not wait for the fabric. */
        restore_node(change);
        move->write = true;
    } else if (!guest_suits_fabric(scene, guest)) {
        wait_for(scene, move, true, OTHER_FABRIC);
    } else if (!backs_off(scene, move, ERRAND_DETACH)) {
        send_errand(scene, move, ERRAND_DETACH, guest->owner, guest->model);
    }
}

void step_leave(const struct scene *scene, struct move *move)
{
    const struct change_record *change = &move->next.change;
    enum step step = change->step;
    bool forced = is_forced(scene, &move->next.guests);
    if (step == STEP_DRAIN && !change->given_up && is_needed_again(scene, &move->next.guests)) {
        turn_back(scene, move, NULL);
        return;
    }
    /* Every step looks again, since a pod can tolerate the cordon or name its node. */
    bool clear = evict_users(scene, move, forced);
    if (clear && step == STEP_DETACH)
        detach(scene, move);
    else if (clear)
        (step == STEP_DRAIN ? drain : step == STEP_STOP ? stop : release)(scene, move, forced);
    if (!move->write && step != STEP_DETACH && is_overdue(scene))
        turn_back(scene, move, scene->recall->note.text);
}

/* The next change starts from the node's count, so that must be right again first. */
void step_recount(const struct scene *scene, struct move *move)
{
    const struct change_record *change = &move->next.change;
    wait_for(scene, move, false, "waiting for the node to count its cards again");
    bool counted = change->by_agent ? report_of(scene) != NULL
                                    : scene->berth->count < change->count || !change->count;
    if (counted || is_overdue(scene) || !scene->berth->ready)
        end_change(move);
}
