/* Redfish's specific composition: resource blocks are added to, and removed from, a system. */
#include <strings.h>

#include "fabric/protocol.h"
#include "model/journal.h"

enum { MOST_PAGES = 1000, MOST_CHOICES = 8 };

#define ID "@odata.id"
#define ETAG "@odata.etag"

static json_t *need(struct talk *talk, const char *path)
{
    json_t *resource = talk_get(talk, path);
    return json_is_null(resource) ? talk_end(talk, OUTCOME_FAILED, "GET %s: not found", path)
                                  : resource;
}

static json_t *follow(struct talk *talk, const json_t *from, const char *name)
{
    if (from && !json_text_at(from, name, ID))
        return talk_end(talk, OUTCOME_FAILED, "the service has no %s", name);
    return from ? need(talk, json_text_at(from, name, ID)) : NULL;
}

/* The links of all of a collection's pages. The caller owns the list. */
static json_t *members(struct talk *talk, const json_t *page)
{
    AUTO_JSON *all = json_array();
    for (int pages = 1; page; pages++) {
        json_array_extend(all, json_at(page, "Members"));
        const char *next = json_text_at(page, "Members@odata.nextLink");
        if (!next)
            return MOVE(all);
        page = pages < MOST_PAGES ? need(talk, next)
                                  : talk_end(talk, OUTCOME_FAILED, "%.100s: endless pages", next);
    }
    return NULL;
}

static bool same_path(const char *a, const char *b)
{
    size_t length = a ? strlen(a) - text_ends(a, "/") : 0;
    return a && b && strncmp(a, b, length) == 0 && (!b[length] || streq(b + length, "/"));
}

static bool links_to(const json_t *links, const char *path)
{
    for_each_json (link, links)
        if (same_path(json_text_at(link, ID), path))
            return true;
    return false;
}

static bool list_systems(struct talk *talk)
{
    AUTO_JSON *links = members(talk, follow(talk, need(talk, REDFISH_ROOT), "Systems"));
    AUTO_JSON *found = json_object();
    for_each_json (link, links) {
        json_t *system = talk_get(talk, json_text_at(link, ID));
        if (!system)
            return false;
        json_object_set(found, json_text_at(link, ID), system);
    }
    return links && json_object_update(talk->systems, found) == 0;
}

/* Names go first: a node cannot change its name, and boards that share a UUID are common. */
static json_t *find_system(struct talk *talk, const char **ret_path)
{
    static const char *const keys[] = {"HostName", "Name", "Id", "UUID"};
    const struct errand *errand = talk->errand;
    if (!json_object_size(talk->systems) && !list_systems(talk))
        return NULL;
    for (size_t i = 0; i < LENGTH(keys); i++) {
        const char *ours = streq(keys[i], "UUID") ? errand->system_uuid : errand->node;
        const char *path, *found = NULL;
        json_t *system;
        json_object_foreach (talk->systems, path, system) {
            const char *its = json_text_at(system, keys[i]);
            if (!its || !ours || !*ours || strcasecmp(its, ours) != 0)
                continue;
            if (found)
                return talk_end(talk, OUTCOME_FAILED, "both %.100s and %.100s have the %s %.100s",
                                found, path, keys[i], ours);
            found = path;
        }
        if (found) {
            *ret_path = found;
            return need(talk, found);
        }
    }
    return talk_end(talk, errand->kind == ERRAND_CHOOSE ? OUTCOME_STRANGER : OUTCOME_FAILED,
                    "the fabric has no system with the name or the UUID of node %s", errand->node);
}

static bool in_state(const json_t *block, const char *state)
{
    return streq(json_text_at(block, "CompositionStatus", "CompositionState"), state);
}

static bool is_reserved(const json_t *block)
{
    return json_is_true(json_at(block, "CompositionStatus", "Reserved"));
}

static bool is_composed(const json_t *block)
{
    return in_state(block, "Composed") || in_state(block, "ComposedAndAvailable") ||
           json_array_size(json_at(block, "Links", "ComputerSystems"));
}

/* "Warning" or "Critical"; NULL if it is well, or does not say. */
static const char *sickness(const json_t *resource)
{
    const char *health = json_text_at(resource, "Status", "Health");
    return streq(health, "OK") ? NULL : health;
}

/* Whether a block can join the system. One that is in no zone has no such bounds. */
static bool shares_zone(struct talk *talk, const json_t *system, const json_t *block, bool *ret)
{
    const json_t *zones = json_at(block, "Links", "Zones");
    bool bounded = false, shared = false;
    for_each_json (link, json_at(system, "Links", "ResourceBlocks")) {
        const json_t *own = talk_get(talk, json_text_at(link, ID));
        if (!own)
            return false;
        for_each_json (zone, json_at(own, "Links", "Zones")) {
            bounded = true;
            shared |= links_to(zones, json_text_at(zone, ID));
        }
    }
    *ret = shared || !bounded || !json_array_size(zones);
    return true;
}

/* Adds the block to `free_blocks` if it will do. False if the back end must return. */
static bool consider(struct talk *talk, const json_t *system, const char *path, json_t *free_blocks)
{
    const json_t *block = talk_get(talk, path), *processors = json_at(block, "Processors");
    if (!in_state(block, "Unused") || is_reserved(block) || sickness(block) ||
        json_array_size(processors) != 1)
        return block;
    const json_t *card = talk_get(talk, json_text_at(json_array_get(processors, 0), ID));
    const char *model = json_text_at(card, "Model"), *uuid = json_text_at(card, "UUID");
    if (!streq(json_text_at(card, "ProcessorType"), "GPU") || sickness(card) || !model ||
        !model_matches(talk->errand->model, model))
        return card;
    bool reachable;
    if (!shares_zone(talk, system, block, &reachable))
        return false;
    if (reachable)
        json_object_set_new(free_blocks, path, json_string(uuid && text_is_name(uuid) ? uuid : ""));
    return true;
}

static void choose(struct talk *talk, const json_t *system)
{
    const json_t *service = follow(talk, need(talk, REDFISH_ROOT), "CompositionService");
    if (json_is_false(json_at(service, "ServiceEnabled")))
        service = talk_end(talk, OUTCOME_FAILED, "the fabric's composition service is disabled");
    AUTO_JSON *links = members(talk, follow(talk, service, "ResourceBlocks"));
    AUTO_JSON *free_blocks = json_object();
    for_each_json (link, links)
        if (json_object_size(free_blocks) < MOST_CHOICES &&
            !consider(talk, system, json_text_at(link, ID), free_blocks))
            return;
    if (!links)
        return;
    talk->errand->findings = MOVE(free_blocks);
    talk_end(talk, OUTCOME_DONE, "%s", "");
}

/* Where blocks have no Client, a reservation is known for ours only by our having asked. */
static bool reserved_by_us(const struct talk *talk, const json_t *block)
{
    const char *client = json_text_at(block, "Client");
    AUTO_FREE char *ours = xprintf("kerf/%s", talk->errand->node);
    return is_reserved(block) && (client && *client ? streq(client, ours) : !talk->errand->untried);
}

static void reserve(struct talk *talk, const char *path, const json_t *block, bool reserved)
{
    json_t *body = json_pack("{s{sb}}", "CompositionStatus", "Reserved", reserved);
    if (json_at(block, "Client"))
        json_object_set_new(body, "Client",
                            reserved ? json_sprintf("kerf/%s", talk->errand->node)
                                     : json_string(""));
    talk_write(talk, "PATCH", path, json_text_at(block, ETAG), body);
}

static void compose(struct talk *talk, const char *system_path, const json_t *system,
                    const char *path, const json_t *block, bool add)
{
    const char *target = json_text_at(
        system, "Actions",
        add ? "#ComputerSystem.AddResourceBlock" : "#ComputerSystem.RemoveResourceBlock", "target");
    if (target) {
        talk_write(talk, "POST", target, NULL,
                   json_pack("{s{ss} ss* ss*}", "ResourceBlock", ID, path, "ResourceBlockETag",
                             json_text_at(block, ETAG), "ComputerSystemETag",
                             json_text_at(system, ETAG)));
        return;
    }
    /* A list is patched by position: {} keeps an element, and null removes it. */
    json_t *list = json_array();
    for_each_json (link, json_at(system, "Links", "ResourceBlocks"))
        json_array_append_new(list, same_path(json_text_at(link, ID), path) ? json_null()
                                                                            : json_object());
    if (add)
        json_array_append_new(list, json_pack("{ss}", ID, path));
    talk_write(talk, "PATCH", system_path, json_text_at(system, ETAG),
               json_pack("{s{so}}", "Links", "ResourceBlocks", list));
}

/* A block that no task is working on. */
static const json_t *block_at_rest(struct talk *talk, const char *path)
{
    const json_t *block = talk_get(talk, path);
    return in_state(block, "Composing")
               ? talk_end(talk, OUTCOME_FAILED, "the fabric is still composing %s", path)
               : block;
}

static void attach(struct talk *talk, const char *system_path, const json_t *system,
                   const char *path)
{
    const json_t *block = block_at_rest(talk, path);
    if (!block)
        return;
    bool ours = reserved_by_us(talk, block);
    bool free = in_state(block, "Unused") && !is_composed(block) && (ours || !is_reserved(block));
    if (links_to(json_at(system, "Links", "ResourceBlocks"), path))
        talk_end(talk, OUTCOME_DONE, "%s", "");
    else if (links_to(json_at(block, "Links", "ComputerSystems"), system_path))
        talk_end(talk, OUTCOME_FAILED, "%s is not yet among the system's blocks", path);
    else if (free && ours && *talk->rejection.text && talk->errand->in_doubt)
        talk_end(talk, OUTCOME_FAILED, "%s", talk->rejection.text);
    else if (free && !*talk->rejection.text && ours)
        compose(talk, system_path, system, path, block, true);
    else if (free && !*talk->rejection.text)
        reserve(talk, path, block, true);
    else if (ours && !is_composed(block))
        reserve(talk, path, block, false);
    else if (*talk->rejection.text)
        talk_end(talk, OUTCOME_REFUSED, "%s", talk->rejection.text);
    else
        talk_end(talk, OUTCOME_REFUSED, "%s is no longer free", path);
}

static void detach(struct talk *talk, const char *system_path, const json_t *system)
{
    for (size_t i = 0; i < talk->errand->blocks.count; i++) {
        const char *path = talk->errand->blocks.items[i];
        const json_t *block = block_at_rest(talk, path);
        bool attached = links_to(json_at(system, "Links", "ResourceBlocks"), path);
        const json_t *systems = json_at(block, "Links", "ComputerSystems");
        bool lingers = is_composed(block) && !json_array_size(systems) &&
                       json_text_at(block, "Client") && reserved_by_us(talk, block);
        if (!attached && (lingers || links_to(systems, system_path))) {
            talk_end(talk, OUTCOME_FAILED, "%s has not yet left the system", path);
            return;
        }
        if (block && !attached && (is_composed(block) || !reserved_by_us(talk, block)))
            continue;
        if (block && *talk->rejection.text)
            talk_end(talk, OUTCOME_FAILED, "%s", talk->rejection.text);
        else if (block && attached)
            compose(talk, system_path, system, path, block, false);
        else if (block)
            reserve(talk, path, block, false);
        return;
    }
    talk_end(talk, OUTCOME_DONE, "%s", "");
}

static void check(struct talk *talk, const json_t *system)
{
    AUTO_JSON *troubles = json_object();
    for (size_t i = 0; i < talk->errand->blocks.count; i++) {
        const char *path = talk->errand->blocks.items[i];
        const json_t *block = talk_get(talk, path);
        if (!block)
            return;
        if (!links_to(json_at(system, "Links", "ResourceBlocks"), path))
            json_object_set_new(troubles, path, json_string(BLOCK_GONE));
        else if (sickness(block))
            json_object_set_new(troubles, path,
                                json_sprintf("the fabric gives its health as %s", sickness(block)));
    }
    talk->errand->findings = MOVE(troubles);
    talk_end(talk, OUTCOME_DONE, "%s", "");
}

void redfish_next(struct talk *talk)
{
    const struct errand *errand = talk->errand;
    const char *path = NULL;
    const json_t *system = find_system(talk, &path);
    if (system && errand->kind == ERRAND_CHOOSE)
        choose(talk, system);
    else if (system && errand->kind == ERRAND_ATTACH)
        attach(talk, path, system, errand->blocks.items[0]);
    else if (system && errand->kind == ERRAND_DETACH)
        detach(talk, path, system);
    else if (system)
        check(talk, system);
}
