/* Extended resources that kerf counts itself, because kube-scheduler is told to ignore them. */
#pragma once

#include "core/request.h"

struct scalar_resource {
    char *resource;
    int64_t count;
};

/* A zeroed struct is empty. */
struct scalar_resources {
    struct scalar_resource *items;
    size_t count;
};

/* Reads a node's allocatable resources into an empty `scalars`. */
void scalars_of_node(struct scalar_resources *scalars, const json_t *allocatable,
                     const struct settings *settings);

/* Reads a pod's spec into an empty `scalars`, and counts as kube-scheduler does. */
void scalars_of_pod(struct scalar_resources *scalars, const json_t *spec,
                    const struct settings *settings);
int64_t scalars_count(const struct scalar_resources *scalars, const char *resource);
/* `count` may be negative. A resource that comes to 0 is dropped. */
void scalars_add(struct scalar_resources *scalars, const char *resource, int64_t count);
void scalar_resources_done(struct scalar_resources *scalars);

bool scalars_equal(const struct scalar_resources *a, const struct scalar_resources *b);
