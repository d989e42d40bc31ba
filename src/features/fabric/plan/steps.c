/* What all steps of the state machine do alike. */
#include <assert.h>
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "features/fabric/plan/attach_steps.h"

#include "features/fabric/model/card_model.h"

enum { MOST_LABEL = 63 };

#define FORMAT_INTO(err, format)                               \
    do {                                                       \
        va_list args;                                          \
        va_start(args, format);                                \
        vsnprintf((err).text, sizeof(err).text, format, args); \
        va_end(args);                                          \
        text_make_printable((err).text);                       \
    } while (0)

void attach_wait(const struct attach_input *input, struct attach_action *action, bool troubled,
                 const char *format, ...)
{
    FORMAT_INTO(input->retry->note, format);
    input->retry->troubled = troubled;
    action->again_ms = POLL_MS;
}

void attach_announce(struct attach_action *action, bool warning, const char *reason,
                     const char *format, ...)
{
    FORMAT_INTO(action->event_text, format);
    action->reason = reason;
    action->warning = warning;
}

void attach_enter_step(const struct attach_input *input, struct attach_action *action,
                       enum fabric_step step)
{
    assert(step != FABRIC_STEP_NONE && action->next.change.requester);
    action->next.change.step = step;
    action->next.change.since = max64(input->now, input->fabric_node->record.change.since + 1);
    action->write = true;
    *input->retry->note.text = '\0';
    input->retry->troubled = false;
}

/* The requester's name, shortened to what a label's value may be. */
static char *reservation_for(const char *requester)
{
    const char *slash = strrchr(requester, '/');
    const char *name = requester;
    if (text_starts(requester, INVENTORY_REQUESTER))
        name = "kerf-pool";
    else if (slash)
        name = slash + 1;
    size_t length = strnlen(name, MOST_LABEL);
    while (length && !isalnum((unsigned char)name[length - 1]))
        length--;
    return xstrndup(name, length);
}

bool attach_may_reserve(const struct attach_input *input, const char *requester)
{
    AUTO_FREE char *reservation = reservation_for(requester);
    return !input->fabric_node->reservation || streq(input->fabric_node->reservation, reservation);
}

void attach_begin_change(const struct attach_input *input, struct attach_action *action,
                         const char *requester, enum fabric_step step)
{
    struct fabric_change *change = &action->next.change;
    assert(change->step == FABRIC_STEP_NONE);
    change->requester = xstrdup(requester);
    change->reservation = reservation_for(requester);
    change->by_agent = fabric_node_has_agent(input->fabric_node, input->node);
    attach_enter_step(input, action, step);
}

void attach_end_change(struct attach_action *action)
{
    fabric_record_end_change(&action->next);
    for_each_attached_card (card, &action->next.cards)
        card->leaving = false;
    action->write = true;
}

static bool operation_covers(enum fabric_operation_kind kind, const struct attached_card *card)
{
    if (kind == FABRIC_OP_ATTACH)
        return !card->shown;
    if (kind == FABRIC_OP_DETACH)
        return card->leaving;
    return kind == FABRIC_OP_CHECK;
}

/* A call may have been made until last_send_time(), and is given a whole deadline from then on. */
static void describe_attempt(const struct attach_input *input, struct fabric_operation *operation)
{
    const struct fabric_change *change = &input->fabric_node->record.change;
    const struct fabric_operation *last = attach_answer(input, operation->kind);
    const struct attach_request *request = attach_find_request(input, change->requester);
    struct fabric_attempt *attempt = &operation->attempt;
    for (size_t i = 0; i < change->known.count; i++)
        strings_add(&attempt->known, change->known.items[i]);
    attempt->send_until = last_send_time(input);
    attempt->lapsed = input->now > attempt->send_until + input->step_timeout;
    attempt->has_come = change->accepted;
    if (request)
        set_string(&attempt->named, request->named);
    if (last)
        set_string(&attempt->add_failure, last->attempt.add_failure);
    if (last && last->outcome == FABRIC_FAILED)
        set_string(&attempt->cause, last->why.text);
    else if (last)
        set_string(&attempt->cause, last->attempt.cause);
}

void attach_start_operation(const struct attach_input *input, struct attach_action *action,
                            enum fabric_operation_kind kind, const char *requester,
                            const char *model)
{
    struct fabric_operation *operation = &action->operation;
    assert(operation->kind == FABRIC_OP_NONE);
    operation->kind = kind;
    const struct fabric_change *change = &input->fabric_node->record.change;
    operation->since = change->since;
    operation->untried = operation->since && operation->since == input->retry->untried_since;
    operation->in_doubt = change->accepted || (!operation->untried && !change->waited);
    set_string(&operation->node, input->fabric_node->name);
    set_string(&operation->system_uuid, input->fabric_node->system_uuid);
    set_string(&operation->requester, requester);
    set_string(&operation->model, model);
    if (input->asks_once && change->step)
        describe_attempt(input, operation);
    for_each_attached_card (card, &input->fabric_node->record.cards) {
        if (model && card_model_equals(card->model, model) && !card->leaving)
            operation->count++;
        if (card->block && operation_covers(kind, card))
            strings_add(&operation->blocks, card->block);
    }
}

const struct fabric_report *attach_report(const struct attach_input *input)
{
    const struct fabric_node *fabric_node = input->fabric_node;
    if (fabric_node->report.since != fabric_node->record.change.since)
        return NULL;
    return &fabric_node->report;
}

const struct fabric_operation *attach_answer(const struct attach_input *input,
                                             enum fabric_operation_kind kind)
{
    const struct fabric_operation *answer = &input->retry->answer;
    if (answer->kind != kind || answer->since != input->fabric_node->record.change.since)
        return NULL;
    return answer;
}

void attach_plan_within(struct attach_action *action, int64_t delay_ms)
{
    assert(delay_ms > 0);
    if (!action->again_ms || delay_ms < action->again_ms)
        action->again_ms = delay_ms;
}

bool attach_waits_for_backoff(const struct attach_input *input, struct attach_action *action,
                              enum attach_direction direction, const char *requester)
{
    const struct fabric_backoff *backoff = fabric_backoff_find(input->retry, direction, requester);
    if (!backoff || backoff->until <= input->now)
        return false;
    attach_plan_within(action, backoff->until - input->now);
    return true;
}

bool attach_waits_to_repeat(const struct attach_input *input, struct attach_action *action,
                            enum fabric_operation_kind kind)
{
    const struct fabric_operation *answer = attach_answer(input, kind);
    if (answer)
        attach_wait(input, action, answer->outcome != FABRIC_PENDING || answer->attempt.cause, "%s",
                    answer->why.text);
    else
        attach_wait(input, action, false, "asking the fabric");
    if (!answer || input->now >= input->retry->retry_at)
        return false;
    action->again_ms = input->retry->retry_at - input->now;
    return true;
}
