/* Redfish's specific composition: resource blocks are added to, and removed from, a system. */
#include "features/fabric/client/redfish_internal.h"

/* Where a reservation bears no name of kerf's, it counts as ours if we may have asked for it. */
static bool reserved_by_us(const struct fabric_exchange *exchange, const json_t *block)
{
    const char *client = json_text_at(block, "Client");
    if (!block_is_reserved(block))
        return false;
    if (!client || !*client || block_is_assigned_to_us(exchange, block))
        return !exchange->operation->untried;
    return block_names_node(exchange, block);
}

static void reserve(struct fabric_exchange *exchange, const char *path, const json_t *block,
                    bool reserved)
{
    json_t *body = json_pack("{s{sb}}", "CompositionStatus", "Reserved", reserved);
    bool sets_client = json_at(block, "Client") && !block_is_assigned_to_us(exchange, block);
    if (sets_client && reserved)
        json_object_set_new(body, "Client",
                            json_sprintf(CLIENT_PREFIX "%s", exchange->operation->node));
    else if (sets_client)
        json_object_set_new(body, "Client", json_string(""));
    fabric_exchange_write(exchange, "PATCH", path, json_text_at(block, ETAG), body);
}

/* Adds the block to the system or removes it: by the system's action, or else by a PATCH. */
static void compose(struct fabric_exchange *exchange, const char *system_path, const json_t *system,
                    const char *path, const json_t *block, bool add)
{
    const char *target = json_text_at(
        system, "Actions",
        add ? "#ComputerSystem.AddResourceBlock" : "#ComputerSystem.RemoveResourceBlock", "target");
    if (target) {
        fabric_exchange_write(exchange, "POST", target, NULL,
                              json_pack("{s{ss} ss* ss*}", "ResourceBlock", ID, path,
                                        "ResourceBlockETag", json_text_at(block, ETAG),
                                        "ComputerSystemETag", json_text_at(system, ETAG)));
        return;
    }
    /* A list is patched by position: {} keeps an element, and null removes it. */
    json_t *list = json_array();
    for_each_json (link, json_at(system, "Links", "ResourceBlocks")) {
        if (redfish_same_path(json_text_at(link, ID), path))
            json_array_append_new(list, json_null());
        else
            json_array_append_new(list, json_object());
    }
    if (add)
        json_array_append_new(list, json_pack("{ss}", ID, path));
    fabric_exchange_write(exchange, "PATCH", system_path, json_text_at(system, ETAG),
                          json_pack("{s{so}}", "Links", "ResourceBlocks", list));
}

/* Like fabric_exchange_get(), but fails the operation while a task is working on the block. */
static const json_t *block_at_rest(struct fabric_exchange *exchange, const char *path)
{
    const json_t *block = fabric_exchange_get(exchange, path);
    if (block_in_state(block, "Composing"))
        return fabric_exchange_end(exchange, FABRIC_FAILED, "the fabric is still composing %s",
                                   path);
    return block;
}

/* Reserves the block, then adds it. If that cannot be done, it ends its own reservation first. */
static void attach(struct fabric_exchange *exchange, const char *system_path, const json_t *system,
                   const char *path)
{
    const json_t *block = block_at_rest(exchange, path);
    if (!block)
        return;
    bool ours = reserved_by_us(exchange, block);
    const json_t *systems = json_at(block, "Links", "ComputerSystems");
    /* The system was read first, so a task may have ended between the two reads. */
    bool is_joining = redfish_links_to(systems, system_path) ||
                      (ours && block_is_composed(block) && !json_array_size(systems));
    struct error barred = {0};
    bool is_free = !block_is_barred(exchange, block, &barred) ||
                   (ours && block_in_state(block, "Unused") && !block_is_composed(block));
    if (redfish_links_to(json_at(system, "Links", "ResourceBlocks"), path))
        fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
    else if (is_joining)
        fabric_exchange_end(exchange, FABRIC_FAILED, "%s is not yet among the system's blocks",
                            path);
    else if (is_free && ours && *exchange->rejection.text && exchange->operation->in_doubt)
        fabric_exchange_end(exchange, FABRIC_FAILED, "%s", exchange->rejection.text);
    else if (is_free && !*exchange->rejection.text && ours)
        compose(exchange, system_path, system, path, block, true);
    else if (is_free && !*exchange->rejection.text)
        reserve(exchange, path, block, true);
    else if (ours && !block_is_composed(block))
        reserve(exchange, path, block, false);
    else if (*exchange->rejection.text)
        fabric_exchange_end(exchange, FABRIC_REJECTED, "%s", exchange->rejection.text);
    else
        fabric_exchange_end(exchange, FABRIC_REJECTED, "%s is no longer free: it %.100s", path,
                            barred.text);
}

/* Removes each block from the system, then ends its reservation. */
static void detach(struct fabric_exchange *exchange, const char *system_path, const json_t *system)
{
    for (size_t i = 0; i < exchange->operation->blocks.count; i++) {
        const char *path = exchange->operation->blocks.items[i];
        const json_t *block = block_at_rest(exchange, path);
        if (!block)
            return;
        bool attached = redfish_links_to(json_at(system, "Links", "ResourceBlocks"), path);
        const json_t *systems = json_at(block, "Links", "ComputerSystems");
        bool lingers = block_is_composed(block) && !json_array_size(systems) &&
                       json_text_at(block, "Client") && reserved_by_us(exchange, block);
        if (!attached && (lingers || redfish_links_to(systems, system_path))) {
            fabric_exchange_end(exchange, FABRIC_FAILED, "%s has not yet left the system", path);
            return;
        }
        if (!attached && (block_is_composed(block) || !reserved_by_us(exchange, block)))
            continue;
        if (*exchange->rejection.text)
            fabric_exchange_end(exchange, FABRIC_FAILED, "%s", exchange->rejection.text);
        else if (attached)
            compose(exchange, system_path, system, path, block, false);
        else
            reserve(exchange, path, block, false);
        return;
    }
    fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

/* Leaves `why` empty if the block works. False if the back end must return. */
static bool check_block(struct fabric_exchange *exchange, const json_t *system, const char *path,
                        struct error *why)
{
    const json_t *block = fabric_exchange_get(exchange, path);
    struct error trouble;
    if (!block)
        return false;
    if (!redfish_links_to(json_at(system, "Links", "ResourceBlocks"), path))
        error_write(why, BLOCK_GONE);
    else if (redfish_is_unfit(block, &trouble))
        error_write(why, "the fabric says that its block %.100s", trouble.text);
    else if (block_in_state(block, "Failed"))
        error_write(why, "the fabric says that its block is Failed");
    for_each_json (link, json_at(block, "Processors")) {
        const json_t *card = fabric_exchange_get(exchange, json_text_at(link, ID));
        if (!card)
            return false;
        if (!*why->text && redfish_is_unfit(card, &trouble))
            error_write(why, "the fabric says that it %.100s", trouble.text);
    }
    return true;
}

static void check(struct fabric_exchange *exchange, const json_t *system)
{
    AUTO_JSON *troubles = json_object();
    for (size_t i = 0; i < exchange->operation->blocks.count; i++) {
        const char *path = exchange->operation->blocks.items[i];
        struct error why = {0};
        if (!check_block(exchange, system, path, &why))
            return;
        if (*why.text)
            json_object_set_new(troubles, path, json_string(why.text));
    }
    exchange->operation->findings = MOVE(troubles);
    fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

void redfish_next(struct fabric_exchange *exchange)
{
    const struct fabric_operation *operation = exchange->operation;
    const char *path = NULL;
    const json_t *system = redfish_find_system(exchange, &path);
    if (!system)
        return;
    if (operation->kind == FABRIC_OP_CHOOSE)
        redfish_choose(exchange, system);
    else if (operation->kind == FABRIC_OP_ATTACH)
        attach(exchange, path, system, operation->blocks.items[0]);
    else if (operation->kind == FABRIC_OP_DETACH)
        detach(exchange, path, system);
    else
        check(exchange, system);
}
