/* The steps that bring cards: settle, attach, find. */

#include "features/fabric/plan/attach_steps.h"

#include "features/fabric/model/card_model.h"

enum { GRACE_MS = 3000 }; /* for a card to show up, before one that is not wanted is sent back */

/* How many more cards the request should get on this node. May be negative. */
static int64_t shortfall(const struct attach_input *input, const struct attach_action *action,
                         const struct attach_request *request)
{
    if (request->frozen || !streq(request->node, input->fabric_node->name))
        return 0;
    return min64(request->size - attach_count_cards(input, &action->next.cards, request),
                 MAX_DEVICES - (int64_t)action->next.cards.count);
}

/* Adds a card that is to come to the record. `block` and `hint` may be NULL. */
static void expect(struct attach_action *action, const struct attach_request *request,
                   const char *block, const char *hint)
{
    struct attached_card card = {.requester = (char *)request->requester,
                                 .model = (char *)request->model};
    if (block && *block)
        card.block = (char *)block;
    if (hint && *hint)
        card.hint = (char *)hint;
    attached_cards_add(&action->next.cards, card);
}

/*
 * Whether the node has cards of this model under another name; the request then backs off. Sunfish
 * would keep a count for each name, and setting one count would take away the cards of the other.
 */
static bool has_other_model_name(const struct attach_input *input, struct attach_action *action,
                                 const struct attach_request *request)
{
    for_each_attached_card (card, &action->next.cards) {
        const struct device *device = devices_find(node_cards(input->node), card->uuid);
        const char *known_as = device ? device->type : card->model;
        bool same_model = card_model_matches(card->model, request->model) ||
                          card_model_matches(request->model, known_as);
        if (!same_model || card_model_equals(card->model, request->model))
            continue;
        struct error why;
        error_write(&why, "Sunfish needs one name for a model, and the node has this one as %.100s",
                    card->model);
        text_make_printable(why.text); /* the model may have been cut inside a character */
        fabric_backoff_add(input->retry, ATTACHING, request->requester, why.text, input->now, 0);
        return attach_waits_for_backoff(input, action, ATTACHING, request->requester);
    }
    return false;
}

/*
 * Expects all cards of the first request's model that any request lacks. After a failure it expects
 * only one card, so that a fabric with too few gives those that it has.
 */
static void expect_all(const struct attach_input *input, struct attach_action *action,
                       const struct attach_request *first)
{
    expect(action, first, NULL, NULL);
    if (fabric_backoff_find(input->retry, ATTACHING, first->requester))
        return;
    for (size_t i = 0; i < input->n_requests; i++)
        while (card_model_equals(input->requests[i].model, first->model) &&
               shortfall(input, action, &input->requests[i]) > 0)
            expect(action, &input->requests[i], NULL, NULL);
}

/* Each failure moves on to another block, in case the fabric always rejects the first. */
static const char *pick_block(const struct attach_input *input,
                              const struct fabric_operation *answer)
{
    AUTO(strings) untaken = {0};
    const char *block;
    json_t *hint;
    json_object_foreach (answer->findings, block, hint)
        if (!strings_has(input->taken, block))
            strings_add(&untaken, block);
    if (!untaken.count)
        return NULL;
    const struct fabric_backoff *backoff =
        fabric_backoff_find(input->retry, ATTACHING, answer->requester);
    size_t turn = 0;
    if (backoff)
        turn = (size_t)backoff->failures % untaken.count;
    /* Returns the answer's own copy of the path, which outlasts `untaken`. */
    return json_object_iter_key(json_object_iter_at(answer->findings, untaken.items[turn]));
}

/* Uses up the answer to FABRIC_OP_CHOOSE. Returns false, and backs off, if it has no free block. */
static bool use_free_blocks(const struct attach_input *input, struct attach_action *action,
                            const struct attach_request *request)
{
    AUTO(fabric_operation) answer = input->retry->answer;
    input->retry->answer = (struct fabric_operation){0};
    const char *block = NULL;
    if (answer.outcome == FABRIC_DONE)
        block = pick_block(input, &answer);
    if (block) {
        expect(action, request, block, json_text_at(answer.findings, block));
        for (size_t i = 0; i < answer.attempt.known.count; i++)
            strings_add(&action->next.change.known, answer.attempt.known.items[i]);
        return true;
    }
    if (answer.outcome == FABRIC_DONE) {
        struct error others = answer.why;
        error_write(&answer.why, "the fabric has no free %s for node %s%s%.330s", request->model,
                    input->fabric_node->name, *others.text ? ": " : "", others.text);
    }
    fabric_backoff_add(input->retry, ATTACHING, request->requester, answer.why.text, input->now, 0);
    attach_announce(action, true, "AttachFailed", "for %s: %s", request->requester,
                    answer.why.text);
    attach_waits_for_backoff(input, action, ATTACHING, request->requester);
    return false;
}

bool attach_begin_attach(const struct attach_input *input, struct attach_action *action)
{
    const struct fabric_operation *answer = attach_answer(input, FABRIC_OP_CHOOSE);
    const struct attach_request *next = NULL;
    for (size_t i = 0; i < input->n_requests; i++) {
        const struct attach_request *request = &input->requests[i];
        if (shortfall(input, action, request) <= 0 ||
            !attach_may_reserve(input, request->requester) ||
            attach_waits_for_backoff(input, action, ATTACHING, request->requester) ||
            (!input->names_cards && has_other_model_name(input, action, request)))
            continue;
        bool answered = answer && streq(answer->requester, request->requester) &&
                        streq(answer->model, request->model);
        if (!input->names_cards)
            expect_all(input, action, request);
        if (!input->names_cards || (answered && use_free_blocks(input, action, request))) {
            attach_begin_change(input, action, request->requester, FABRIC_STEP_SETTLE);
            return true;
        }
        if (!next && !answered)
            next = request;
    }
    if (answer)
        fabric_operation_done(&input->retry->answer);
    if (next)
        attach_start_operation(input, action, FABRIC_OP_CHOOSE, next->requester, next->model);
    return next;
}

struct attached_card *attached_cards_first_expected(const struct attached_cards *cards)
{
    for_each_attached_card (card, cards)
        if (!card->shown)
            return card;
    return NULL;
}

size_t attached_cards_count_expected(const struct attached_cards *cards)
{
    size_t count = 0;
    for_each_attached_card (card, cards)
        if (!card->shown)
            count++;
    return count;
}

static bool is_unwanted(const struct attach_input *input, const struct attached_cards *cards,
                        const struct attached_card *card)
{
    const struct fabric_change *change = &input->fabric_node->record.change;
    /*
     * The inventory's requests last only while a pod waits. Once the fabric has been asked, such a
     * card is left to come even if its request has ended, unless it is late.
     */
    if (text_starts(card->requester, INVENTORY_REQUESTER) && change->step > FABRIC_STEP_SETTLE)
        return change->waited || is_overdue(input);
    return !attach_find_request(input, card->requester) ||
           attached_card_is_surplus(input, cards, card);
}

/* Whether a card that the node has yet to show is no longer wanted. */
static bool has_unwanted(const struct attach_input *input, const struct attached_cards *cards)
{
    for_each_attached_card (card, cards)
        if (!card->shown && is_unwanted(input, cards, card))
            return true;
    return false;
}

/* Ends an attach that has had no effect on the fabric. `why` is NULL if that is no failure. */
static void drop_expected(const struct attach_input *input, struct attach_action *action,
                          const char *why)
{
    struct attached_cards *cards = &action->next.cards;
    if (why)
        attach_announce(action, true, "AttachFailed", "for %s: %s", action->next.change.requester,
                        why);
    for (size_t i = cards->count; i--;) {
        if (cards->items[i].shown)
            continue;
        if (why &&
            !fabric_backoff_delays_attach(input->retry, cards->items[i].requester, input->now))
            fabric_backoff_add(input->retry, ATTACHING, cards->items[i].requester, why, input->now,
                               0);
        attached_cards_remove(cards, i);
    }
    attach_end_change(action);
}

/* Notes the cards that the node has before the attach, so that new cards can be told from them. */
static void note_cards(const struct attach_input *input, const struct fabric_report *report,
                       struct fabric_change *change)
{
    const struct devices *advertised = node_cards(input->node);
    for (size_t i = 0; i < report->n_cards; i++) {
        change->unsure |= !*report->cards[i].uuid;
        if (*report->cards[i].uuid)
            strings_add(&change->before, report->cards[i].uuid);
    }
    for (size_t i = 0; i < advertised->count; i++)
        if (!strings_has(&change->before, advertised->items[i].uuid))
            strings_add(&change->before, advertised->items[i].uuid);
}

void attach_step_settle(const struct attach_input *input, struct attach_action *action)
{
    struct fabric_change *change = &action->next.change;
    const struct attached_card *expected = attached_cards_first_expected(&action->next.cards);
    const struct fabric_report *report = attach_report(input);
    if (!expected || has_unwanted(input, &action->next.cards)) {
        drop_expected(input, action, is_overdue(input) ? input->retry->note.text : NULL);
        return;
    }
    for (const struct allocation *allocation = input->node->allocations; allocation;
         allocation = allocation->next) {
        const struct pod *pod = allocation->info->pod;
        if (pod->node && pod->pending &&
            step_age(input) < min64(SETTLE_MS, input->step_timeout / 2)) {
            attach_wait(input, action, false, "waiting for pod %s/%s to start", pod->namespace,
                        pod->name);
            action->again_ms = POD_POLL_MS;
            return;
        }
    }
    if (!change->by_agent)
        other_plugin_note_cards(input, change);
    else if (report)
        note_cards(input, report, change);
    /* A fabric that picks the card gives its UUID afterwards. */
    bool gets_hint = expected->hint || (input->asks_once && !expected->block);
    if (change->by_agent && (!report || (change->unsure && !gets_hint))) {
        if (report)
            attach_wait(
                input, action, true,
                "the driver does not show a card of the node, which could pass for the new one");
        else
            attach_wait(input, action, false, "waiting for the agent to list the node's cards");
        if (is_overdue(input))
            drop_expected(input, action, input->retry->note.text);
        return;
    }
    attach_enter_step(input, action, FABRIC_STEP_ATTACH);
    input->retry->untried_since = change->since;
}

static void enter_find(const struct attach_input *input, struct attach_action *action)
{
    attach_enter_step(input, action, FABRIC_STEP_FIND);
    if (!action->next.change.by_agent)
        other_plugin_note_pods(input, &action->next.change);
}

/*
 * With a fabric that is asked once, the step lasts until the fabric shows the card, or it is sure
 * that none will come. So a card that is no longer wanted goes back by its ID, and never by a
 * guess.
 */
static void attach_once(const struct attach_input *input, struct attach_action *action,
                        struct attached_card *expected)
{
    struct fabric_change *change = &action->next.change;
    const struct fabric_operation *answer = attach_answer(input, FABRIC_OP_ATTACH);
    const char *block = answer ? json_object_iter_key(json_object_iter(answer->findings)) : NULL;
    bool untried = input->retry->untried_since == change->since;
    if (block) {
        set_string(&expected->block, block);
        if (*json_text_at(answer->findings, block))
            set_string(&expected->hint, json_text_at(answer->findings, block));
        change->accepted = action->write = true;
        if (answer->outcome == FABRIC_DONE)
            enter_find(input, action);
    } else if (answer && answer->outcome == FABRIC_REJECTED) {
        drop_expected(input, action, answer->why.text);
    } else if (untried && has_unwanted(input, &action->next.cards)) {
        drop_expected(input, action, NULL);
    } else if (untried && input->now > last_send_time(input)) {
        drop_expected(input, action, answer ? answer->why.text : NULL);
    } else if (!attach_waits_to_repeat(input, action, FABRIC_OP_ATTACH)) {
        attach_start_operation(input, action, FABRIC_OP_ATTACH, expected->requester,
                               expected->model);
    }
}

void attach_step_attach(const struct attach_input *input, struct attach_action *action)
{
    struct fabric_change *change = &action->next.change;
    const struct fabric_operation *answer = attach_answer(input, FABRIC_OP_ATTACH);
    struct attached_card *expected = attached_cards_first_expected(&action->next.cards);
    if (input->asks_once && !change->accepted && expected &&
        attached_card_suits_fabric(input, expected)) {
        attach_once(input, action, expected);
        return;
    }
    bool unwanted = has_unwanted(input, &action->next.cards);
    bool done = answer && answer->outcome == FABRIC_DONE;
    bool stalled = unwanted && !change->waited;
    if (answer)
        stalled = unwanted || is_overdue(input);
    change->accepted |= done;
    if (expected && !attached_card_suits_fabric(input, expected))
        attach_wait(input, action, true, OTHER_FABRIC);
    else if (answer && answer->outcome == FABRIC_REJECTED)
        drop_expected(input, action, answer->why.text);
    else if (unwanted && !done && input->retry->untried_since == change->since)
        drop_expected(input, action, answer ? answer->why.text : NULL);
    else if (!expected || done || stalled)
        enter_find(input, action); /* only the node can say what a failed call has left behind */
    else if (!attach_waits_to_repeat(input, action, FABRIC_OP_ATTACH))
        attach_start_operation(input, action, FABRIC_OP_ATTACH, expected->requester,
                               expected->model);
}

void attach_mark_shown(struct attach_action *action, struct attached_card *card, const char *uuid,
                       const char *address)
{
    card->shown = action->write = true;
    set_string(&card->uuid, uuid);
    set_string(&card->address, address);
}

void attach_identify_cards(const struct attach_input *input, struct attach_action *action,
                           const struct fabric_report *fresh, bool any_model)
{
    size_t n_expected = attached_cards_count_expected(&action->next.cards);
    for (size_t i = 0; i < fresh->n_cards; i++) {
        const struct reported_card *reported = &fresh->cards[i];
        struct attached_card *card = attached_cards_first_expected(&action->next.cards);
        if (!card || attached_cards_find(&action->next.cards, reported->uuid))
            continue;
        /* FTI gives the very UUID of the NVIDIA driver, and has names of its own for models. */
        bool has_exact_hint = card->hint && text_starts(card->hint, "GPU-");
        if (!attached_card_has_hint(card, reported->uuid) &&
            (fresh->n_cards > n_expected || has_exact_hint))
            attach_wait(input, action, true, "cannot tell the fabric's card from the node's own");
        else if (!any_model && !has_exact_hint && !card_model_matches(card->model, reported->name))
            attach_wait(input, action, true, "the card that came is a %.96s", reported->name);
        else
            attach_mark_shown(action, card, reported->uuid,
                              *reported->address ? reported->address : NULL);
    }
}

void attach_find_by_report(const struct attach_input *input, struct attach_action *action,
                           bool any_model)
{
    const struct fabric_report *report = attach_report(input);
    if (!report) {
        attach_wait(input, action, false, "waiting for the agent");
        return;
    }
    if (report->error)
        attach_wait(input, action, true, "%s", report->error);
    else
        attach_wait(input, action, false, "waiting for the node's driver to show the card");
    AUTO(fabric_report) fresh = {0};
    for (size_t i = 0; i < report->n_cards; i++)
        if (fabric_record_awaits(&action->next, report->cards[i].uuid))
            fabric_report_add(&fresh, report->cards[i]);
    attach_identify_cards(input, action, &fresh, any_model);
}

/* Sending a card back to a fabric that names none takes every card of the model along. */
static bool may_give_up(const struct attach_input *input, const struct attached_cards *cards)
{
    const struct attached_card *expected = attached_cards_first_expected(cards);
    for_each_attached_card (card, cards)
        if (!input->names_cards && card->shown && card_model_equals(card->model, expected->model) &&
            !attached_card_is_surplus(input, cards, card) &&
            (!input->fabric_node->record.change.waited || attached_card_users(input, card)))
            return false;
    return step_age(input) >= GRACE_MS;
}

/* Turns the attach into a detach of the cards that the node has not shown. */
static void give_up(const struct attach_input *input, struct attach_action *action)
{
    struct fabric_change *change = &action->next.change;
    int64_t uncounted = 0;
    if (change->waited || is_overdue(input))
        fabric_backoff_add(input->retry, ATTACHING, change->requester, input->retry->note.text,
                           input->now, input->step_timeout);
    for_each_attached_card (card, &action->next.cards) {
        card->leaving = !card->shown;
        /* Another plugin may advertise the card at any time, so drain the node as if it had. */
        if (card->leaving && !change->by_agent) {
            card->shown = true;
            uncounted++;
        }
    }
    strings_done(&action->evictions);
    change->given_up = true;
    attach_enter_drain(input, action);
    if (other_plugin_counts_ids(input))
        change->count += uncounted;
}

void attach_step_find(const struct attach_input *input, struct attach_action *action)
{
    struct fabric_change *change = &action->next.change;
    struct attached_cards *cards = &action->next.cards;
    const struct fabric_operation *last = &input->retry->answer;
    if (change->by_agent)
        attach_find_by_report(input, action, false);
    else
        other_plugin_find(input, action);
    if (!change->accepted && last->kind == FABRIC_OP_ATTACH && last->outcome != FABRIC_DONE)
        attach_wait(input, action, true, "%s", last->why.text);
    if (!attached_cards_first_expected(cards)) {
        attach_announce(action, false, "CardAttached",
                        "the node has what the fabric attached for %s", change->requester);
        fabric_backoff_clear(input->retry, ATTACHING, change->requester);
        input->retry->checked_at = input->now;
        fabric_messages_done(&input->retry->troubles);
        attach_end_change(action);
    } else if (has_unwanted(input, cards) && may_give_up(input, cards)) {
        give_up(input, action);
    } else if (is_overdue(input) || (!change->accepted && step_age(input) > SETTLE_MS)) {
        attach_announce(action, true, "FabricOverdue", "asking again for %s: %s", change->requester,
                        input->retry->note.text);
        strings_done(&action->evictions);
        change->waited = true;
        attach_enter_step(input, action, FABRIC_STEP_ATTACH);
    }
}
