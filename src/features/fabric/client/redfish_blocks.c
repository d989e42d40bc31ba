/* Says which of a Redfish service's resource blocks a node can have, and why not the others. */
#include "features/fabric/client/redfish_internal.h"

#include "features/fabric/model/card_model.h"

enum { MOST_FREE_BLOCKS = 8, MOST_NAMED_BLOCKS = 3 };

/* A search for free blocks with a card of the operation's model. */
struct block_search {
    struct fabric_exchange *exchange;
    const json_t *system;
    json_t *free_blocks; /* as the operation's findings */
    json_t *passed_over; /* by reason, the paths of other unused blocks with such a card */
};

bool redfish_is_unfit(const json_t *resource, struct error *why)
{
    /* A card that is in no system may well be powered down, and so on standby. */
    static const char *const working[] = {"Enabled", "StandbyOffline", "StandbySpare", "Qualified"};
    const char *state = json_text_at(resource, "Status", "State");
    const char *health = json_text_at(resource, "Status", "Health");
    bool works = !state;
    for (size_t i = 0; i < LENGTH(working); i++)
        works |= streq(state, working[i]);
    if (!health || streq(health, "OK"))
        health = text_or(json_text_at(resource, "Status", "HealthRollup"), "OK");
    if (!works)
        error_write(why, "is %.40s", state);
    else if (!streq(health, "OK"))
        error_write(why, "has the health %.40s", health);
    else
        return false;
    text_make_printable(why->text);
    return true;
}

bool block_is_assigned_to_us(const struct fabric_exchange *exchange, const json_t *block)
{
    const char *client = json_text_at(block, "Client");
    return client && *client && streq(client, exchange->account);
}

bool block_names_node(const struct fabric_exchange *exchange, const json_t *block)
{
    const char *client = text_or(json_text_at(block, "Client"), "");
    return text_starts(client, CLIENT_PREFIX) &&
           streq(client + strlen(CLIENT_PREFIX), exchange->operation->node);
}

bool block_is_barred(const struct fabric_exchange *exchange, const json_t *block, struct error *why)
{
    const char *state = json_text_at(block, "CompositionStatus", "CompositionState");
    const char *client = text_or(json_text_at(block, "Client"), "");
    /* kerf's name with no reservation is left over: the service has ended that by itself. */
    if (*client && !text_starts(client, CLIENT_PREFIX) && !block_is_assigned_to_us(exchange, block))
        error_write(why, "is another client's");
    else if (block_is_composed(block))
        error_write(why, "is in another system");
    else if (block_is_reserved(block) && !block_names_node(exchange, block))
        error_write(why, "is reserved");
    else if (!streq(state, "Unused"))
        error_write(why, "is %.40s", text_or(state, "in no known state"));
    else
        return redfish_is_unfit(block, why);
    text_make_printable(why->text);
    return true;
}

/*
 * Sets `*ret` to whether the block can join the system: one of its zones must have all of the
 * system's blocks. A block that is in no zone sets no bound. False if the back end must return.
 */
static bool shares_zone(const struct block_search *search, const json_t *block, bool *ret)
{
    const json_t *zones = json_at(block, "Links", "Zones");
    *ret = !json_array_size(zones);
    for_each_json (zone, zones) {
        bool has_all = true;
        for_each_json (link, json_at(search->system, "Links", "ResourceBlocks")) {
            const json_t *own = fabric_exchange_get(search->exchange, json_text_at(link, ID));
            if (!own)
                return false;
            const json_t *own_zones = json_at(own, "Links", "Zones");
            has_all &=
                !json_array_size(own_zones) || redfish_links_to(own_zones, json_text_at(zone, ID));
        }
        *ret |= has_all;
    }
    return true;
}

/* Sets `*ret` to a GPU of the model in the block, or NULL. False if the back end must return. */
static bool find_card(struct fabric_exchange *exchange, const json_t *block, const json_t **ret)
{
    *ret = NULL;
    for_each_json (link, json_at(block, "Processors")) {
        const json_t *card = fabric_exchange_get(exchange, json_text_at(link, ID));
        const char *model = json_text_at(card, "Model");
        if (!card)
            return false;
        if (streq(json_text_at(card, "ProcessorType"), "GPU") && model &&
            card_model_matches(exchange->operation->model, model)) {
            *ret = card;
            break;
        }
    }
    return true;
}

/* Whether the block, which has this card, will not do for any system. */
static bool is_passed_over(const struct fabric_exchange *exchange, const json_t *block,
                           const json_t *card, struct error *why)
{
    size_t processors = json_array_size(json_at(block, "Processors"));
    struct error trouble;
    if (block_is_barred(exchange, block, why))
        return true;
    if (processors > 1)
        error_write(why, "has %zu processors, and kerf attaches only blocks with one", processors);
    else if (redfish_is_unfit(card, &trouble))
        error_write(why, "has a GPU that %.100s", trouble.text);
    else
        return false;
    return true;
}

/* Adds the block to one of the search's lists, or to none. False if the back end must return. */
static bool consider(struct block_search *search, const char *path)
{
    const json_t *block = fabric_exchange_get(search->exchange, path), *card;
    if (!block || block_is_composed(block))
        return block;
    if (!find_card(search->exchange, block, &card))
        return false;
    if (!card)
        return true;
    struct error why;
    bool will_do = false;
    if (!is_passed_over(search->exchange, block, card, &why)) {
        if (!shares_zone(search, block, &will_do))
            return false;
        error_write(&why, "is in no zone that has all of the node's blocks");
    }
    if (will_do) {
        const char *uuid = json_text_at(card, "UUID");
        json_object_set_new(search->free_blocks, path,
                            json_string(uuid && text_is_name(uuid) ? uuid : ""));
        return true;
    }
    if (!json_at(search->passed_over, why.text))
        json_object_set_new(search->passed_over, why.text, json_array());
    json_array_append_new(json_at(search->passed_over, why.text), json_string(path));
    return true;
}

/* Names one block for each reason, so that many blocks with one reason hide no other. */
static void describe_passed_over(json_t *passed_over, struct buf *out)
{
    const char *why;
    json_t *paths;
    size_t n_named = 0, n_others = 0;
    json_object_foreach (passed_over, why, paths) {
        if (n_named++ >= MOST_NAMED_BLOCKS) {
            n_others += json_array_size(paths);
            continue;
        }
        AUTO_FREE char *path = xstrdup(json_string_value(json_array_get(paths, 0)));
        if (text_ends(path, "/"))
            path[strlen(path) - 1] = '\0';
        buf_printf(out, "%s%.40s %s", out->length ? "; " : "", basename(path), why);
        if (json_array_size(paths) > 1)
            buf_printf(out, " (likewise %zu more)", json_array_size(paths) - 1);
    }
    if (n_others)
        buf_printf(out, "; %zu more will not do for other reasons", n_others);
}

static const json_t *composition_service(struct fabric_exchange *exchange)
{
    const json_t *service =
        redfish_follow(exchange, redfish_need(exchange, REDFISH_ROOT), "CompositionService");
    if (json_is_false(json_at(service, "ServiceEnabled")) ||
        streq(json_text_at(service, "Status", "State"), "Disabled"))
        return fabric_exchange_end(exchange, FABRIC_FAILED,
                                   "the fabric's composition service is disabled");
    return service;
}

void redfish_choose(struct fabric_exchange *exchange, const json_t *system)
{
    AUTO_JSON *links = redfish_members(
        exchange, redfish_follow(exchange, composition_service(exchange), "ResourceBlocks"));
    AUTO_JSON *free_blocks = json_object(), *passed_over = json_object();
    struct block_search search = {exchange, system, free_blocks, passed_over};
    for_each_json (link, links)
        if (json_object_size(free_blocks) < MOST_FREE_BLOCKS &&
            !consider(&search, json_text_at(link, ID)))
            return;
    if (!links)
        return;
    AUTO(buf) others = {0};
    describe_passed_over(passed_over, &others);
    exchange->operation->findings = MOVE(free_blocks);
    fabric_exchange_end(exchange, FABRIC_DONE, "%s", buf_text(&others));
}
