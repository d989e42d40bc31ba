#pragma once

#include "apiserver/api.h"

struct api_url {
    char *path;                    /* owns the parts below */
    struct api_resource *resource; /* NULL for a kind that is absent, and for discovery */
    char *group_version, *key;
    const char *plural, *namespace, *name, *subresource;
    json_t *query;
};

struct api_url api_url_read(const char *text);
void api_url_done(struct api_url *url);

/* By its namespace and its selectors of fields and labels. `object` may be NULL. */
bool api_url_selects(const struct api_url *url, const json_t *object);

struct api_reply serve_list(const struct api_url *url);
struct api_reply serve_binding(const struct api_url *url, const json_t *pod, const json_t *binding);
struct api_reply serve_eviction(const struct api_url *url, const json_t *pod, const json_t *body);
struct api_reply serve_delete(const struct api_url *url, const json_t *old, const json_t *options);

/* Whether the object has the `uid` and the `resourceVersion` that `wanted` names, if any. */
bool meets_preconditions(const json_t *object, const json_t *wanted);

/* How many seconds the deletion of this pod takes. */
int64_t pod_grace(const json_t *pod, const json_t *options);

/* These change an object whose top level and metadata are its own. */
void rules_set_defaults(const struct api_resource *resource, json_t *object);
void rules_drop_empty(json_t *object);

/* NULL if the update is valid. */
const char *rules_check_update(const struct api_resource *resource, const json_t *old,
                               const json_t *next);
