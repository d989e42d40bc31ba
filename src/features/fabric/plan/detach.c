/* The steps that give cards back: drain, stop, release, detach, recount. */
#include <assert.h>

#include "features/fabric/plan/attach_steps.h"

#include "features/fabric/model/card_model.h"

enum { IDLE_POLL_MS = 1000 };

/* Whether the change's request, and the request of every card that leaves, ask for force. */
static bool is_forced(const struct attach_input *input, const struct attached_cards *cards)
{
    const struct attach_request *request =
        attach_find_request(input, input->fabric_node->record.change.requester);
    bool all = request && request->force;
    for_each_attached_card (card, cards) {
        const struct attach_request *card_request = attach_find_request(input, card->requester);
        all &= !card->leaving || (card_request && card_request->force);
    }
    return all;
}

static const char *key_of(const struct attached_card *card)
{
    return text_or(card->uuid, card->requester);
}

/*
 * Notes since when each card that has no request has had no pod. The inventory's cards have no
 * request while no pod waits, and neither have the cards of a request that has vanished.
 */
static void time_idle_cards(const struct attach_input *input, struct attach_action *action)
{
    struct fabric_idle_cards idle = {0};
    for_each_attached_card (card, &action->next.cards) {
        if (attach_find_request(input, card->requester))
            continue;
        action->again_ms = IDLE_POLL_MS;
        if (attached_card_users(input, card))
            continue;
        const struct fabric_idle_card *known =
            fabric_idle_cards_find(&input->retry->idle, key_of(card));
        struct fabric_idle_card *added = APPEND(idle.items, idle.count);
        added->key = xstrdup(key_of(card));
        added->since = known ? known->since : input->now;
    }
    fabric_idle_cards_done(&input->retry->idle);
    input->retry->idle = idle;
}

static bool has_idled(const struct attach_input *input, const struct attached_card *card)
{
    const struct fabric_idle_card *idle = fabric_idle_cards_find(&input->retry->idle, key_of(card));
    return idle && input->now - idle->since >= input->idle_time;
}

/* Whether detaching `a` may pull `b`. A fabric that names no cards takes any card of the model. */
static bool is_sibling(const struct attach_input *input, const struct attached_card *a,
                       const struct attached_card *b)
{
    return a == b || (!input->names_cards && card_model_equals(a->model, b->model));
}

/* Whether the card should go back to the fabric. */
static bool is_due(const struct attach_input *input, const struct attached_cards *cards,
                   const struct attached_card *card)
{
    if (attach_find_request(input, card->requester))
        return attached_card_is_gone(input, card) || attached_card_is_surplus(input, cards, card);
    for_each_attached_card (other, cards)
        if (is_sibling(input, card, other) && !has_idled(input, other))
            return false;
    return true;
}

/* Of too many cards, the lowest goes first: lost cards, then those with the fewest pods. */
static int64_t worth(const struct attach_input *input, const struct attached_card *card)
{
    if (attached_card_is_gone(input, card))
        return -1;
    int64_t value = 2 * (int64_t)attached_card_users(input, card);
    if (!attached_card_trouble(input, card))
        value++;
    return value;
}

static const char *why_not_detach(const struct attach_input *input,
                                  const struct attached_card *card)
{
    const struct attach_request *request = attach_find_request(input, card->requester);
    if (!attached_card_suits_fabric(input, card))
        return OTHER_FABRIC;
    if (!card->uuid && input->node->resources.managed && !(request && request->force))
        return "cannot tell the fabric's cards from the node's own: list their UUIDs in the "
               "annotation " REQUEST_CARDS;
    return NULL;
}

/* Whether the card may leave in the same change as `first`, or start one if `first` is NULL. */
static bool may_join(const struct attach_input *input, const struct attached_card *first,
                     const struct attached_card *card)
{
    if (!first)
        return attach_may_reserve(input, card->requester);
    if (!input->names_cards && !is_sibling(input, first, card))
        return false;
    /* Cards that merely idle never go in one change with cards whose users must be evicted. */
    return streq(card->requester, first->requester) ||
           (attach_find_request(input, card->requester) &&
            attach_find_request(input, first->requester));
}

static struct attached_card *next_to_go(const struct attach_input *input,
                                        struct attach_action *action,
                                        const struct attached_card *first)
{
    struct attached_card *best = NULL;
    for_each_attached_card (card, &action->next.cards) {
        if (card->leaving || !may_join(input, first, card) ||
            !is_due(input, &action->next.cards, card) ||
            attach_waits_for_backoff(input, action, DETACHING, card->requester))
            continue;
        const char *why = why_not_detach(input, card);
        if (why)
            fabric_backoff_add(input->retry, DETACHING, card->requester, why, input->now, 0);
        else if (!best || worth(input, card) <= worth(input, best))
            best = card;
        attach_waits_for_backoff(input, action, DETACHING, card->requester);
    }
    return best;
}

static struct attached_card *first_leaving(const struct attached_cards *cards)
{
    for_each_attached_card (card, cards)
        if (card->leaving)
            return card;
    return NULL;
}

static bool any_shown_leaves(const struct attached_cards *cards)
{
    for_each_attached_card (card, cards)
        if (card->leaving && card->shown)
            return true;
    return false;
}

void attach_enter_drain(const struct attach_input *input, struct attach_action *action)
{
    const struct attached_card *first = first_leaving(&action->next.cards);
    assert(first);
    for_each_attached_card (card, &action->next.cards)
        card->leaving |= is_sibling(input, first, card);
    fabric_messages_done(&input->retry->eviction_errors);
    other_plugin_note_leaving(input, &action->next);
    action->next.change.cordoned =
        any_shown_leaves(&action->next.cards) && !input->fabric_node->cordoned;
    attach_enter_step(input, action, FABRIC_STEP_DRAIN);
}

bool attach_begin_detach(const struct attach_input *input, struct attach_action *action)
{
    time_idle_cards(input, action);
    struct attached_card *first = next_to_go(input, action, NULL);
    for (struct attached_card *card = first; card; card = next_to_go(input, action, first))
        card->leaving = true;
    if (!first)
        return false;
    attach_begin_change(input, action, first->requester, FABRIC_STEP_DRAIN);
    attach_enter_drain(input, action);
    return true;
}

static bool node_is_changed(const struct fabric_change *change)
{
    bool changed = change->cordoned;
    for (size_t i = 0; i < N_DAEMONS; i++)
        changed |= change->labels[i] != NULL;
    return changed;
}

static void restore_node(struct fabric_change *change)
{
    change->cordoned = false;
    for (size_t i = 0; i < N_DAEMONS; i++)
        free(MOVE(change->labels[i]));
}

/* Leaves the cards attached, and the node as it was. `why` is NULL if that is no failure. */
static void turn_back(const struct attach_input *input, struct attach_action *action,
                      const char *why)
{
    struct fabric_change *change = &action->next.change;
    for_each_attached_card (card, &action->next.cards) {
        if (why && card->leaving)
            fabric_backoff_add(input->retry, DETACHING, card->requester, why, input->now,
                               input->step_timeout);
        card->leaving = false;
    }
    if (why)
        attach_announce(action, true, "DetachFailed",
                        "for %s: %s; the node is restored until the next try", change->requester,
                        why);
    strings_done(&action->evictions);
    restore_node(change);
    if (attached_cards_first_expected(
            &action->next.cards)) /* an attach that was given up is then not over */
        attach_enter_step(input, action, FABRIC_STEP_FIND);
    else if (change->step == FABRIC_STEP_RELEASE) /* the agent must find what it has let go of */
        attach_enter_step(input, action, FABRIC_STEP_RECOUNT);
    else
        attach_end_change(action);
}

/*
 * Whether a detach should be called off: a pod has landed on an idle card, or no card that leaves
 * is surplus any more.
 */
static bool is_needed_again(const struct attach_input *input, const struct attached_cards *cards)
{
    bool claimed = attach_find_request(input, input->fabric_node->record.change.requester),
         due = false;
    AUTO(attached_cards) staying = {0};
    for_each_attached_card (card, cards)
        attached_cards_add(&staying, *card)->leaving = false;
    for_each_attached_card (card, cards) {
        if (!card->leaving)
            continue;
        if (!claimed && attached_card_users(input, card))
            return true;
        due |= !claimed || attached_card_is_gone(input, card) ||
               attached_card_is_surplus(input, &staying, &staying.items[card - cards->items]);
    }
    return !due;
}

/*
 * Evicts the pods that use a card that leaves. True once no pod has such a card, or is booked on
 * it.
 */
static bool evict_users(const struct attach_input *input, struct attach_action *action, bool forced)
{
    bool clear = true;
    for (const struct allocation *allocation = input->node->allocations; allocation;
         allocation = allocation->next) {
        const struct pod *pod = allocation->info->pod;
        bool user = false;
        for_each_attached_card (card, &action->next.cards)
            user |= card->leaving && attached_card_is_used_by(input, card, allocation);
        /* On a dead node a pod never finishes stopping. */
        if (!user || (forced && pod->leaving && !input->fabric_node->ready))
            continue;
        const char *failure = NULL;
        if (!pod->leaving)
            failure = fabric_messages_get(&input->retry->eviction_errors, pod->uid);
        if (clear || failure)
            attach_wait(input, action, failure, "waiting for pod %s/%s to leave%s%s",
                        pod->namespace, pod->name, failure ? ": " : "", text_or(failure, ""));
        if (pod->node && !pod->leaving)
            strings_add(&action->evictions, pod->uid);
        action->again_ms = POD_POLL_MS;
        clear = false;
    }
    return clear;
}

/* Whether the agent has reported success for this step. If not, the action waits. */
static bool agent_succeeded(const struct attach_input *input, struct attach_action *action)
{
    const struct fabric_report *report = attach_report(input);
    if (!report)
        attach_wait(input, action, false, "waiting for the agent");
    else if (report->error)
        attach_wait(input, action, true, "%s", report->error);
    return report && !report->error;
}

static void drain(const struct attach_input *input, struct attach_action *action, bool forced)
{
    struct fabric_change *change = &action->next.change;
    const struct fabric_report *report = attach_report(input);
    if (change->by_agent && !report && !forced) {
        attach_wait(input, action, false, "waiting for the agent");
        return;
    }
    if (input->lacks_taint) {
        attach_wait(input, action, false, "waiting for its DeviceTaintRule");
        return;
    }
    /* The agent may have found a card just as the attach was given up. It no longer searches. */
    if (change->by_agent)
        attach_find_by_report(input, action, true);
    if (!any_shown_leaves(&action->next.cards)) {
        change->unreleased = true;
        attach_enter_step(input, action, FABRIC_STEP_DETACH);
        return;
    }
    change->cordoned |= !input->fabric_node->cordoned;
    for_each_attached_card (card, &action->next.cards) {
        if (!report || !card->uuid)
            continue;
        const struct reported_card *reported = fabric_report_find(report, card->uuid);
        if (reported)
            set_string(&card->address, reported->address);
    }
    /* With kerf's agent, pods on other cards run on, so NVIDIA's driver and toolkit stay. */
    for (size_t i = 0; i < N_DAEMONS; i++)
        if (!streq(input->fabric_node->labels[i], "false") &&
            (gpu_operator_daemons[i].only_monitors || !change->by_agent))
            set_string(&change->labels[i], input->fabric_node->labels[i]);
    attach_enter_step(input, action, FABRIC_STEP_STOP);
}

static void stop(const struct attach_input *input, struct attach_action *action, bool forced)
{
    const struct fabric_change *change = &action->next.change;
    for (const struct allocation *allocation = input->node->allocations; allocation;
         allocation = allocation->next) {
        const struct pod *pod = allocation->info->pod;
        int daemon = gpu_operator_daemon_of(pod);
        if (daemon >= 0 && input->fabric_node->labels[daemon] &&
            (input->fabric_node->ready || !forced) &&
            (gpu_operator_daemons[daemon].only_monitors || !change->by_agent)) {
            attach_wait(input, action, false, "waiting for pod %s/%s to stop", pod->namespace,
                        pod->name);
            action->again_ms = POD_POLL_MS;
            return;
        }
    }
    if (change->by_agent)
        attach_enter_step(input, action, FABRIC_STEP_RELEASE);
    else
        attach_enter_step(input, action, FABRIC_STEP_DETACH);
}

static void release(const struct attach_input *input, struct attach_action *action, bool forced)
{
    bool released = agent_succeeded(input, action);
    bool hopeless = attach_report(input) || !input->fabric_node->ready || is_overdue(input);
    if (!released && !(forced && hopeless))
        return;
    for_each_attached_card (card, &action->next.cards)
        released &= !card->leaving || card->uuid;
    action->next.change.unreleased = !released;
    attach_enter_step(input, action, FABRIC_STEP_DETACH);
}

static void finish(const struct attach_input *input, struct attach_action *action)
{
    struct fabric_change *change = &action->next.change;
    struct attached_cards *cards = &action->next.cards;
    size_t before = cards->count;
    bool any_shown = any_shown_leaves(cards);
    for (size_t i = cards->count; i--;) {
        if (!cards->items[i].leaving)
            continue;
        fabric_backoff_clear(input->retry, DETACHING, cards->items[i].requester);
        attached_cards_remove(cards, i);
    }
    fabric_messages_done(&input->retry->troubles);
    attach_announce(action, false, "CardDetached",
                    "%zu of %zu cards went back to the fabric for %s", before - cards->count,
                    before, change->requester);
    restore_node(change);
    bool needs_recount = change->by_agent ? change->unreleased : any_shown;
    if (needs_recount && !change->by_agent)
        other_plugin_note_pods(input, change);
    if (needs_recount)
        attach_enter_step(input, action, FABRIC_STEP_RECOUNT);
    else
        attach_end_change(action);
}

static void detach(const struct attach_input *input, struct attach_action *action)
{
    struct fabric_change *change = &action->next.change;
    const struct fabric_operation *answer = attach_answer(input, FABRIC_OP_DETACH);
    const struct attached_card *card = first_leaving(&action->next.cards);
    if (!card || (answer && answer->outcome == FABRIC_DONE)) {
        finish(input, action);
    } else if (is_overdue(input) && change->by_agent && node_is_changed(change) &&
               !change->unreleased) {
        /* No pod can reach a card that is released, so the node need not wait for the fabric. */
        restore_node(change);
        action->write = true;
    } else if (!attached_card_suits_fabric(input, card)) {
        attach_wait(input, action, true, OTHER_FABRIC);
    } else if (!attach_waits_to_repeat(input, action, FABRIC_OP_DETACH)) {
        attach_start_operation(input, action, FABRIC_OP_DETACH, card->requester, card->model);
    }
}

void attach_step_leave(const struct attach_input *input, struct attach_action *action)
{
    const struct fabric_change *change = &action->next.change;
    enum fabric_step step = change->step;
    assert(step >= FABRIC_STEP_DRAIN && step <= FABRIC_STEP_DETACH);
    bool forced = is_forced(input, &action->next.cards);
    if (step == FABRIC_STEP_DRAIN && !change->given_up &&
        is_needed_again(input, &action->next.cards)) {
        turn_back(input, action, NULL);
        return;
    }
    /* Every step checks for pods again, since a pod can tolerate the cordon or name its node. */
    if (evict_users(input, action, forced)) {
        if (step == FABRIC_STEP_DRAIN)
            drain(input, action, forced);
        else if (step == FABRIC_STEP_STOP)
            stop(input, action, forced);
        else if (step == FABRIC_STEP_RELEASE)
            release(input, action, forced);
        else
            detach(input, action);
    }
    if (!action->write && step != FABRIC_STEP_DETACH && is_overdue(input))
        turn_back(input, action, input->retry->note.text);
}

/* The next change starts from the node's count, so that must be right again first. */
void attach_step_recount(const struct attach_input *input, struct attach_action *action)
{
    const struct fabric_change *change = &action->next.change;
    attach_wait(input, action, false, "waiting for the node to count its cards again");
    bool counted;
    if (change->by_agent)
        counted = attach_report(input) != NULL;
    else
        counted = other_plugin_recount(input, action);
    if (counted || is_overdue(input) || !input->fabric_node->ready)
        attach_end_change(action);
}
