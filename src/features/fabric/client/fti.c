/* What FTI's two APIs have in common. fti.h says how it works. */
#include "features/fabric/client/fti.h"

#include "features/fabric/client/machine_id.h"
#include "features/fabric/client/secrets.h"
#include "features/fabric/model/record.h"

enum { MOST_CARDS = 256 }; /* their IDs are kept in an annotation */

#define for_each_card(card, machine)                       \
    for (const struct fti_card *(card) = (machine)->cards; \
         (card) && (card) < (machine)->cards + (machine)->n_cards; (card)++)

json_t *fti_model_condition(const char *model)
{
    return json_pack("{ss ss ss}", "column", "model", "operator", "eq", "value", model);
}

const char *fti_model_of(const json_t *conditions)
{
    for_each_json (condition, conditions)
        if (streq(fti_text(condition, "column"), "model") &&
            streq(fti_text(condition, "operator"), "eq"))
            return fti_text(condition, "value");
    return "";
}

/* A reply that is not understood must never pass for a machine with no cards. */
static bool read_cards(const struct fti_api *api, struct fti_machine *machine, const json_t *reply,
                       const char *model)
{
    if (!api->read(machine, reply, model) || machine->n_cards > MOST_CARDS)
        return false;
    for_each_card(card, machine) if (!fabric_id_is_valid(card->key) ||
                                     !fabric_id_is_valid(card->id)) return false;
    return true;
}

/* False if the back end must return. */
static bool read_machine(struct fabric_exchange *exchange, const struct fti_api *api,
                         struct fti_machine *machine)
{
    machine->id = api->machine_id(exchange);
    if (!machine->id)
        return false;
    AUTO_FREE char *path = api->path(&exchange->fti, machine->id);
    const json_t *reply =
        fabric_exchange_read(exchange, (struct fabric_call){.path = path, .mask = api->mask});
    if (json_is_null(reply))
        return fabric_exchange_end(exchange, machine_unknown(exchange),
                                   "the fabric has no machine %s for this tenant", machine->id);
    if (reply && !read_cards(api, machine, reply, exchange->operation->model))
        return fabric_exchange_end(exchange, FABRIC_FAILED,
                                   "the fabric's reply does not list the devices of machine %s",
                                   machine->id);
    return reply;
}

static const struct fti_card *find_card(const struct fti_machine *machine, const char *id)
{
    for_each_card(card, machine) if (streq(card->id, id) || streq(card->key, id)) return card;
    return NULL;
}

static bool is_usable(const struct fti_card *card)
{
    return *card->health == '0' || *card->health == '1';
}

/* What the fabric finds wrong with the card, which the caller frees, or NULL. */
static char *trouble_of(const struct fti_card *card)
{
    if (card->state == FTI_ADD_FAILED)
        return xprintf("the fabric gives its status as ADD_FAILED: %s", card->reason);
    if (card->state == FTI_REMOVE_FAILED)
        return xprintf("the fabric gives its status as REMOVE_FAILED: %s", card->reason);
    if (*card->health == '0')
        return NULL;
    if (*card->health == '1')
        return xstrdup("the fabric gives its health as Warning");
    if (*card->health == '2')
        return xstrdup("the fabric gives its health as Critical");
    return xprintf("the fabric gives its health as \"%s\", which is unknown", card->health);
}

/*
 * Sets `*ret` to whether the fabric may have a card to spare. A fabric that does not say may have
 * one. Returns false if the back end must return.
 */
static bool may_have_spare(struct fabric_exchange *exchange, const struct fti_machine *machine,
                           bool *ret)
{
    AUTO_JSON *condition = fti_model_condition(exchange->operation->model);
    AUTO_FREE char *text = json_write(condition),
                   *start =
                       fti_fm_path(&exchange->fti, machine->id, "/available-reserved-resources");
    AUTO(buf) path = {0};
    buf_printf(&path, "%s&res_type=gpu&condition=", start);
    text_add_url_encoded(&path, text);
    const json_t *reply =
        fabric_exchange_read(exchange, (struct fabric_call){.path = path.data, .optional = true});
    const json_t *count = json_at(reply, "reserved_res_num_per_fabric");
    *ret = !machine->full && (!json_is_integer(count) || json_integer_value(count) > 0);
    return reply;
}

/* For a request the fabric is simply asked, as by the operator. The inventory can go elsewhere. */
static void choose(struct fabric_exchange *exchange, const struct fti_api *api,
                   const struct fti_machine *machine)
{
    struct fabric_operation *operation = exchange->operation;
    bool has_spare = true;
    if (api->check_model && !api->check_model(exchange, machine))
        return;
    if (machine->changing) {
        fabric_exchange_end(exchange, FABRIC_FAILED, "the fabric is still resizing machine %s",
                            machine->id);
        return;
    }
    if (text_starts(operation->requester, INVENTORY_REQUESTER) &&
        !may_have_spare(exchange, machine, &has_spare))
        return;
    operation->findings = json_object();
    if (has_spare)
        json_object_set_new(operation->findings, "", json_string(""));
    strings_add(&operation->attempt.known, machine->id);
    for_each_card(card, machine) strings_add(&operation->attempt.known, card->key);
    fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

/* Whether the machine is just as the record has it. Anything new is then the call's doing. */
static bool is_as_known(const struct fabric_attempt *attempt, const struct fti_machine *machine)
{
    for_each_card(card, machine) if (!strings_has(&attempt->known, card->key)) return false;
    return attempt->known.count == machine->n_cards + 1 && !machine->changing;
}

/* The only new card of the model, or the one that the request names. Lists the UUIDs of all. */
static const struct fti_card *find_new_card(const struct fabric_operation *operation,
                                            const struct fti_machine *machine, struct buf *uuids)
{
    AUTO(strings) named = {0};
    strings_split(&named, operation->attempt.named);
    const struct fti_card *found = NULL;
    size_t count = 0;
    for_each_card(card, machine)
    {
        if (!streq(card->model, operation->model) ||
            strings_has(&operation->attempt.known, card->key))
            continue;
        if (strings_has(&named, card->uuid))
            return card;
        buf_join(uuids, ", ", *card->uuid ? card->uuid : card->id);
        found = card;
        count++;
    }
    return count == 1 ? found : NULL;
}

/* A card that is unfit is recorded all the same, so that it can go back. */
static void take_card(struct fabric_exchange *exchange, const struct fti_card *card)
{
    AUTO_FREE char *trouble = NULL;
    if (!is_usable(card))
        trouble = trouble_of(card);
    fabric_exchange_found(exchange, card->id, card->uuid, trouble);
}

/* Asks once in an exchange for the card to go, and then waits until it is no longer listed. */
static void remove_card(struct fabric_exchange *exchange, const struct fti_api *api,
                        const struct fti_machine *machine, const struct fti_card *card)
{
    bool has_asked = strings_has(&exchange->asked, card->key);
    if (has_asked && card->state == FTI_REMOVE_FAILED) {
        fabric_exchange_end(exchange, FABRIC_FAILED, "the fabric failed to remove %s: %s", card->id,
                            card->reason);
    } else if (has_asked || (card->state == FTI_CHANGING && !exchange->operation->attempt.lapsed)) {
        fabric_exchange_end(exchange, FABRIC_PENDING, "the fabric is removing %s", card->id);
    } else {
        strings_add(&exchange->asked, card->key);
        api->remove(exchange, machine, card);
    }
}

/* FM's reply to the call names the card, even if the machine has got others meanwhile. */
static bool take_from_reply(struct fabric_exchange *exchange, const struct fti_api *api)
{
    AUTO(fti_machine) added = {0};
    AUTO(buf) uuids = {0};
    const struct fti_card *card = NULL;
    if (read_cards(api, &added, exchange->reply, exchange->operation->model))
        card = find_new_card(exchange->operation, &added, &uuids);
    if (!card || card->state != FTI_ATTACHED)
        return false;
    take_card(exchange, card);
    return true;
}

/* Looks for what has come of the call. A card that failed to come is sent back at once. */
static void follow_call(struct fabric_exchange *exchange, const struct fti_api *api,
                        const struct fti_machine *machine)
{
    AUTO(buf) uuids = {0};
    const struct fti_card *card = find_new_card(exchange->operation, machine, &uuids);
    char **failure = &exchange->operation->attempt.add_failure;
    if (card && card->state == FTI_ADD_FAILED)
        set_string(failure, secrets_hide(&exchange->secrets, card->reason).text);
    if (card && card->state == FTI_ATTACHED)
        take_card(exchange, card);
    else if (card && card->state != FTI_CHANGING)
        remove_card(exchange, api, machine, card);
    else if (!card && uuids.length)
        fabric_exchange_end(exchange, FABRIC_FAILED,
                            "several cards have come: put this request's in its annotation "
                            "kerf.io/cards, of %s",
                            uuids.data);
    else if (card || machine->changing)
        fabric_exchange_end(exchange, FABRIC_PENDING, "the fabric is resizing machine %s",
                            machine->id);
    else if (*failure)
        fabric_exchange_end(exchange, FABRIC_REJECTED, "the fabric failed to add the card: %s",
                            *failure);
    else
        fabric_exchange_await(exchange);
}

static void attach(struct fabric_exchange *exchange, const struct fti_api *api,
                   const struct fti_machine *machine)
{
    const struct fabric_operation *operation = exchange->operation;
    const struct fti_card *card = NULL;
    if (operation->blocks.count)
        card = find_card(machine, operation->blocks.items[0]);
    if (operation->untried && !is_as_known(&operation->attempt, machine))
        fabric_exchange_end(exchange, FABRIC_REJECTED, "something else has changed machine %s",
                            machine->id);
    else if (!strings_has(&operation->attempt.known, machine->id))
        fabric_exchange_end(exchange, FABRIC_FAILED,
                            "the node now leads to machine %s, but another was asked for the card",
                            machine->id);
    else if (card)
        take_card(exchange, card);
    else if (operation->blocks.count)
        fabric_exchange_end(exchange, FABRIC_REJECTED, BLOCK_GONE);
    else if (!operation->untried)
        follow_call(exchange, api, machine);
    else if (!api->check_model || api->check_model(exchange, machine))
        api->add(exchange, machine);
}

static void detach(struct fabric_exchange *exchange, const struct fti_api *api,
                   const struct fti_machine *machine)
{
    const struct strings *blocks = &exchange->operation->blocks;
    const struct fti_card *card = NULL;
    for (size_t i = 0; !card && i < blocks->count; i++)
        card = find_card(machine, blocks->items[i]);
    if (card)
        remove_card(exchange, api, machine, card);
    else
        fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

static void check(struct fabric_exchange *exchange, const struct fti_machine *machine)
{
    struct fabric_operation *operation = exchange->operation;
    operation->findings = json_object();
    for (size_t i = 0; i < operation->blocks.count; i++) {
        const struct fti_card *card = find_card(machine, operation->blocks.items[i]);
        AUTO_FREE char *trouble = card ? trouble_of(card) : xstrdup(BLOCK_GONE);
        if (trouble)
            json_object_set_new(operation->findings, operation->blocks.items[i],
                                json_string(trouble));
    }
    fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

void fti_next(struct fabric_exchange *exchange, const struct fti_api *api)
{
    enum fabric_operation_kind kind = exchange->operation->kind;
    AUTO(fti_machine) machine = {0};
    if (kind == FABRIC_OP_ATTACH && !exchange->asked.count && take_from_reply(exchange, api))
        return;
    if (!read_machine(exchange, api, &machine))
        return;
    if (kind == FABRIC_OP_CHOOSE)
        choose(exchange, api, &machine);
    else if (kind == FABRIC_OP_ATTACH)
        attach(exchange, api, &machine);
    else if (kind == FABRIC_OP_DETACH)
        detach(exchange, api, &machine);
    else
        check(exchange, &machine);
}
