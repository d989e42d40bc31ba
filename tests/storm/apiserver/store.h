/*
 * What etcd is to the API server: objects by kind and key, and the history of their changes.
 *
 * A stored object is never changed or freed, and its versions share their unchanged parts. So a
 * pointer into one is good for as long as the process lives.
 */
#pragma once

#include "base/json.h"

enum resource_id {
    PODS,
    NODES,
    LEASES,
    EVENTS,
    CONFIG_MAPS,
    DISRUPTION_BUDGETS,
    RESOURCE_QUOTAS,
    CLAIMS,
    CLAIM_TEMPLATES,
    ELASTIC_QUOTAS,
    POD_GROUPS,
};

struct api_resource {
    const char *group_version, *plural, *kind;
    bool is_namespaced, has_status;
    json_t *objects; /* by "namespace/name", or by the name alone */
};

/* It starts with those of enum resource_id, and ends with a zeroed row. */
extern struct api_resource api_resources[];

struct store_change {
    struct api_resource *resource;
    const char *key;
    json_t *before, *after; /* NULL for a creation, and for a deletion */
    int64_t version, at;
};

/* `namespace` may be NULL. The caller frees it. */
char *store_key(const char *namespace, const char *name);
json_t *store_get(enum resource_id id, const char *namespace, const char *name);

/* Takes `object`, whose top level and metadata must be its own, or NULL to delete. */
void store_put(struct api_resource *resource, const char *key, json_t *object);

/* Versions count the changes, from 1. */
int64_t store_version(void);
const struct store_change *store_change(int64_t version);

/* No watch or further page can start from a version before the present one any more. */
void store_compact(void);
bool store_has_expired(int64_t version);

/* It is told of each change at once, and must not write. */
void store_observe(void (*observe)(const struct store_change *change));

/* A copy whose top level and metadata may be changed. */
json_t *object_edit(const json_t *object);

/* Replaces a part of `parent` by a copy that may be changed, or by an empty one. */
json_t *object_edit_part(json_t *parent, const char *key);
