/* Follows a Redfish service's links, and finds the node's system. */
#include <strings.h>

#include "features/fabric/client/redfish_internal.h"

enum { MOST_PAGES = 1000 };

json_t *redfish_need(struct fabric_exchange *exchange, const char *path)
{
    json_t *resource = fabric_exchange_get(exchange, path);
    if (json_is_null(resource))
        return fabric_exchange_end(exchange, FABRIC_FAILED, "GET %s: not found", path);
    return resource;
}

json_t *redfish_follow(struct fabric_exchange *exchange, const json_t *from, const char *name)
{
    if (!from)
        return NULL;
    const char *path = json_text_at(from, name, ID);
    if (!path)
        return fabric_exchange_end(exchange, FABRIC_FAILED, "the service has no %s", name);
    return redfish_need(exchange, path);
}

json_t *redfish_members(struct fabric_exchange *exchange, const json_t *page)
{
    AUTO_JSON *all = json_array();
    for (int pages = 1; page; pages++) {
        json_array_extend(all, json_at(page, "Members"));
        const char *next = json_text_at(page, "Members@odata.nextLink");
        if (!next)
            return MOVE(all);
        if (pages >= MOST_PAGES)
            return fabric_exchange_end(exchange, FABRIC_FAILED, "%.100s: endless pages", next);
        page = redfish_need(exchange, next);
    }
    return NULL;
}

bool redfish_same_path(const char *a, const char *b)
{
    if (!a || !b)
        return false;
    size_t length = strlen(a);
    if (text_ends(a, "/"))
        length--;
    return strncmp(a, b, length) == 0 && (!b[length] || streq(b + length, "/"));
}

bool redfish_links_to(const json_t *links, const char *path)
{
    for_each_json (link, links)
        if (redfish_same_path(json_text_at(link, ID), path))
            return true;
    return false;
}

static bool list_systems(struct fabric_exchange *exchange)
{
    AUTO_JSON *links = redfish_members(
        exchange, redfish_follow(exchange, redfish_need(exchange, REDFISH_ROOT), "Systems"));
    AUTO_JSON *found = json_object();
    for_each_json (link, links) {
        json_t *system = fabric_exchange_get(exchange, json_text_at(link, ID));
        if (!system)
            return false;
        json_object_set(found, json_text_at(link, ID), system);
    }
    return links && json_object_update(exchange->systems, found) == 0;
}

static bool same_name(const char *theirs, const char *ours)
{
    return theirs && ours && *ours && strcasecmp(theirs, ours) == 0;
}

/* Whether `name` is `host` with a domain. */
static bool adds_domain(const char *name, const char *host)
{
    size_t length = strcspn(name, ".");
    return length && name[length] && strlen(host) == length && strncasecmp(name, host, length) == 0;
}

/* A host name often lacks its domain, on either side. */
static bool same_host(const char *theirs, const char *ours)
{
    return theirs && ours && (adds_domain(ours, theirs) || adds_domain(theirs, ours));
}

/*
 * The ways to tell a node's system, best first. Names go before the UUID, because a node cannot
 * change its name, and boards that share a UUID are common.
 */
static const struct system_key {
    const char *property;
    bool (*matches)(const char *theirs, const char *ours);
} system_keys[] = {
    {"HostName", same_name}, {"Name", same_name},     {"Id", same_name},
    {"UUID", same_name},     {"HostName", same_host},
};

static bool has_key(const struct fabric_operation *operation, const json_t *system,
                    const struct system_key *key)
{
    if (key->matches == same_host && operation->has_namesake)
        return false;
    const char *ours = streq(key->property, "UUID") ? operation->system_uuid : operation->node;
    return key->matches(json_text_at(system, key->property), ours);
}

/* Lists the systems that have the key. If some of them have the node's UUID too, only those. */
static void find_by_key(struct fabric_exchange *exchange, const struct system_key *key,
                        json_t *found)
{
    const struct fabric_operation *operation = exchange->operation;
    for (int by_uuid = 1; by_uuid >= 0 && !json_object_size(found); by_uuid--) {
        const char *path;
        json_t *system;
        json_object_foreach (exchange->systems, path, system)
            if (has_key(operation, system, key) &&
                (!by_uuid || same_name(json_text_at(system, "UUID"), operation->system_uuid)))
                json_object_set(found, path, system);
    }
}

json_t *redfish_find_system(struct fabric_exchange *exchange, const char **ret_path)
{
    const struct fabric_operation *operation = exchange->operation;
    if (!json_object_size(exchange->systems) && !list_systems(exchange))
        return NULL;
    for (const struct system_key *key = system_keys; key < system_keys + LENGTH(system_keys);
         key++) {
        AUTO_JSON *found = json_object();
        find_by_key(exchange, key, found);
        void *first = json_object_iter(found);
        if (!first)
            continue;
        const char *path = json_object_iter_key(first);
        if (json_object_size(found) > 1)
            return fabric_exchange_end(exchange, FABRIC_FAILED,
                                       "both %.100s and %.100s have the %s %.100s", path,
                                       json_object_iter_key(json_object_iter_next(found, first)),
                                       key->property, json_text_at(found, path, key->property));
        *ret_path = json_object_iter_key(json_object_iter_at(exchange->systems, path));
        return redfish_need(exchange, path);
    }
    enum fabric_outcome outcome = FABRIC_FAILED;
    if (operation->kind == FABRIC_OP_CHOOSE)
        outcome = FABRIC_UNKNOWN_NODE;
    const char *aside = "";
    if (operation->has_namesake)
        aside = "; the name counts only with its domain, since another node has it too";
    return fabric_exchange_end(exchange, outcome,
                               "the fabric has no system with the name or the UUID of node %s%s",
                               operation->node, aside);
}
