/* The state machine's entry point: it updates the record, then runs a step or starts a change. */
#include "features/fabric/plan/attach_steps.h"

#include "features/fabric/model/card_model.h"

void attach_action_done(struct attach_action *action)
{
    fabric_record_done(&action->next);
    fabric_operation_done(&action->operation);
    strings_done(&action->evictions);
    *action = (struct attach_action){0};
}

static bool has_cards_of(const struct attached_cards *cards, const char *requester)
{
    for_each_attached_card (card, cards)
        if (streq(card->requester, requester))
            return true;
    return false;
}

/* Takes over cards that the old operator attached, or that an earlier Node of this name had. */
static void adopt(const struct attach_input *input, struct attach_action *action)
{
    struct attached_cards *cards = &action->next.cards;
    for (size_t i = 0; i < input->n_requests; i++) {
        const struct attach_request *request = &input->requests[i];
        if (!streq(request->node, input->fabric_node->name) ||
            has_cards_of(cards, request->requester))
            continue;
        for_each_attached_card (card, &request->inherited) {
            if (cards->count == MAX_DEVICES)
                return;
            struct attached_card copy = *card;
            if (attached_cards_find(cards, copy.uuid))
                copy.uuid = NULL;
            attached_cards_add(cards, copy);
            /* The operator leaves its reservation label behind. An empty change takes it off. */
            if (!action->next.change.step && input->fabric_node->reservation &&
                attach_may_reserve(input, request->requester)) {
                attach_begin_change(input, action, request->requester, FABRIC_STEP_RECOUNT);
                if (!other_plugin_counts_ids(input))
                    other_plugin_note_leaving(input, &action->next);
            }
            action->write = true;
        }
    }
}

/* A card with no UUID gets it from the fabric or from its request, never from a guess. */
static void name_card(const struct attach_input *input, struct attach_action *action,
                      struct attached_card *card)
{
    const struct attach_request *request = attach_find_request(input, card->requester);
    const struct devices *devices = node_cards(input->node);
    AUTO(strings) named = {0};
    if (request)
        strings_split(&named, request->named);
    for (size_t i = 0; !card->uuid && i < devices->count; i++) {
        const struct device *device = &devices->items[i];
        bool is_named =
            attached_card_has_hint(card, device->uuid) || strings_has(&named, device->uuid);
        if (is_named && card_model_matches(card->model, device->type) &&
            text_is_name(device->uuid) && !attached_cards_find(&action->next.cards, device->uuid)) {
            card->uuid = xstrdup(device->uuid);
            action->write = true;
        }
    }
}

/* Records the UUIDs that have become known, and the cards that pods can now use. */
static void update_cards(const struct attach_input *input, struct attach_action *action)
{
    for_each_attached_card (card, &action->next.cards) {
        if (!card->uuid && !action->next.change.step && input->node->resources.managed)
            name_card(input, action, card);
        if (card->shown && !card->online && !card->leaving && !attached_card_trouble(input, card))
            card->online = action->write = true;
    }
}

static void check_health(const struct attach_input *input, struct attach_action *action)
{
    int64_t left = input->retry->checked_at + input->check_period - input->now;
    if (!input->names_cards || !action->next.cards.count)
        return;
    if (left <= 0)
        attach_start_operation(input, action, FABRIC_OP_CHECK, NULL, NULL);
    else
        attach_plan_within(action, left);
}

void attach_plan(const struct attach_input *input, struct attach_action *action)
{
    static attach_step_fn *const steps[N_FABRIC_STEPS] = {
        [FABRIC_STEP_SETTLE] = attach_step_settle, [FABRIC_STEP_ATTACH] = attach_step_attach,
        [FABRIC_STEP_FIND] = attach_step_find,     [FABRIC_STEP_DRAIN] = attach_step_leave,
        [FABRIC_STEP_STOP] = attach_step_leave,    [FABRIC_STEP_RELEASE] = attach_step_leave,
        [FABRIC_STEP_DETACH] = attach_step_leave,  [FABRIC_STEP_RECOUNT] = attach_step_recount,
    };
    enum fabric_step step = input->fabric_node->record.change.step;
    if (input->fabric_node->fault)
        return;
    fabric_record_copy(&action->next, &input->fabric_node->record);
    update_cards(input, action);
    if (!step)
        adopt(input, action);
    if (action->write)
        return;
    if (step)
        steps[step](input, action);
    else if (!attach_begin_detach(input, action) && !attach_begin_attach(input, action))
        check_health(input, action);
    if (step && is_overdue(input) && !action->reason && !action->write)
        attach_announce(action, true, "FabricOverdue",
                        "the step %s for %s is past its deadline: %s", fabric_step_names[step],
                        action->next.change.requester, input->retry->note.text);
}
