/* What the files of the state machine share. attach.h says how it works. */
#pragma once

#include "features/fabric/plan/attach.h"

enum {
    POD_POLL_MS = 250,
    POLL_MS = 1000,
    SEND_MS = 30000,
    SETTLE_MS = 30000, /* a pod that cannot start must not keep cards from the node */
};

typedef void attach_step_fn(const struct attach_input *input, struct attach_action *action);
attach_step_fn attach_step_settle, attach_step_attach, attach_step_find, attach_step_leave,
    attach_step_recount;

/* Each starts a change if one is due, and returns true if it has filled in the action. */
bool attach_begin_attach(const struct attach_input *input, struct attach_action *action);
bool attach_begin_detach(const struct attach_input *input, struct attach_action *action);

/*
 * Marks expected cards as shown if the agent's report has them. A reported card counts as the
 * fabric's if the fabric gave its UUID, or if no more cards are new than were asked for.
 */
void attach_find_by_report(const struct attach_input *input, struct attach_action *action,
                           bool any_model);

/* The same for a list of only the cards that are new on the node. */
void attach_identify_cards(const struct attach_input *input, struct attach_action *action,
                           const struct fabric_report *fresh, bool any_model);

/* `uuid` and `address` may be NULL. */
void attach_mark_shown(struct attach_action *action, struct attached_card *card, const char *uuid,
                       const char *address);

/* On a node without kerf's agent, these note what it has before an attach and before a detach. */
void other_plugin_note_cards(const struct attach_input *input, struct fabric_change *change);
void other_plugin_note_leaving(const struct attach_input *input, struct fabric_record *next);

/* Notes the plugin's present pods, which the next two evict until the node shows the change. */
void other_plugin_note_pods(const struct attach_input *input, struct fabric_change *change);
void other_plugin_find(const struct attach_input *input, struct attach_action *action);
bool other_plugin_recount(const struct attach_input *input, struct attach_action *action);

/* Whether such a node's cards are known by kubelet's count, and not from ResourceSlices. */
bool other_plugin_counts_ids(const struct attach_input *input);

/* attached_card_trouble() for a card that kerf's agent does not know by its UUID. */
const char *other_plugin_trouble(const struct attach_input *input,
                                 const struct attached_card *card);

/* Whether no one else has the node's reservation. */
bool attach_may_reserve(const struct attach_input *input, const char *requester);

/* Starts a change in action->next, which reserves the node. */
void attach_begin_change(const struct attach_input *input, struct attach_action *action,
                         const char *requester, enum fabric_step step);
void attach_enter_step(const struct attach_input *input, struct attach_action *action,
                       enum fabric_step step);
void attach_enter_drain(const struct attach_input *input,
                        struct attach_action *action); /* for the cards that are leaving */
void attach_end_change(struct attach_action *action);

/* Notes what the step waits for, and has the action plan again shortly. */
void attach_wait(const struct attach_input *input, struct attach_action *action, bool troubled,
                 const char *format, ...) PRINTF(4, 5);

/* Has the action plan again in `delay_ms` at the latest. */
void attach_plan_within(struct attach_action *action, int64_t delay_ms);

/* Has the action raise an event on the Node. */
void attach_announce(struct attach_action *action, bool warning, const char *reason,
                     const char *format, ...) PRINTF(4, 5);

/* Has the action run an operation. `requester` and `model` are NULL for a health check. */
void attach_start_operation(const struct attach_input *input, struct attach_action *action,
                            enum fabric_operation_kind kind, const char *requester,
                            const char *model);

/* The answer to this step's operation, or NULL. */
const struct fabric_operation *attach_answer(const struct attach_input *input,
                                             enum fabric_operation_kind kind);

/* Returns true, and has the action wait, while it is too early to repeat a failed operation. */
bool attach_waits_to_repeat(const struct attach_input *input, struct attach_action *action,
                            enum fabric_operation_kind kind);

/* The agent's report on this step, or NULL. */
const struct fabric_report *attach_report(const struct attach_input *input);

static inline int64_t step_age(const struct attach_input *input)
{
    return input->now - input->fabric_node->record.change.since;
}

static inline bool is_overdue(const struct attach_input *input)
{
    return step_age(input) > input->step_timeout;
}

/* With a fabric that is asked once, the end of the time in which the step may make its call. */
static inline int64_t last_send_time(const struct attach_input *input)
{
    return input->fabric_node->record.change.since + min64(SEND_MS, input->step_timeout / 2);
}

/* Whether the requester must wait. If so, the action plans again when the backoff ends. */
bool attach_waits_for_backoff(const struct attach_input *input, struct attach_action *action,
                              enum attach_direction direction, const char *requester);

/* The request with this key, or NULL. */
const struct attach_request *attach_find_request(const struct attach_input *input,
                                                 const char *requester);

/* Counts the cards on this node that stay and that count towards the request. */
int64_t attach_count_cards(const struct attach_input *input, const struct attached_cards *cards,
                           const struct attach_request *request);

/* The first card that the node has yet to show, or NULL. */
struct attached_card *attached_cards_first_expected(const struct attached_cards *cards);
size_t attached_cards_count_expected(const struct attached_cards *cards);

/* Whether the card's request has too many cards, counting this card even if it is leaving. */
bool attached_card_is_surplus(const struct attach_input *input, const struct attached_cards *cards,
                              const struct attached_card *card);

/* Why pods cannot use a card that the node has shown, or NULL. */
const char *attached_card_trouble(const struct attach_input *input,
                                  const struct attached_card *card);

/* Whether both the fabric and the node say that the node no longer has the card. */
bool attached_card_is_gone(const struct attach_input *input, const struct attached_card *card);
bool attached_card_is_used_by(const struct attach_input *input, const struct attached_card *card,
                              const struct allocation *allocation);

#define OTHER_FABRIC "the card came from another kind of fabric than the one that is configured"

static inline bool attached_card_suits_fabric(const struct attach_input *input,
                                              const struct attached_card *card)
{
    if (input->asks_once && !card->block)
        return !card->shown;
    if (input->asks_once)
        return *card->block != '/';
    if (input->names_cards)
        return card->block && *card->block == '/';
    return !card->block;
}

/* The index of the GPU Operator's daemon that this pod belongs to, or -1. */
int gpu_operator_daemon_of(const struct pod *pod);
