/* What one container asks for. */
#pragma once

#include "base/json.h"
#include "core/settings.h"

enum {
    MAX_CONTAINERS = 1024, /* of a pod */
    MAX_DEVICES = 64,      /* on a node, and so for a container */
    MAX_MEMORY = 1 << 22,  /* MiB of one card that can be asked for: 4 TiB */
};

enum container_kind {
    CONTAINER_APP,
    CONTAINER_SIDECAR, /* an init container that keeps running */
    CONTAINER_INIT,
};

struct request {
    char *container; /* may be interned (base/intern.h) */
    char *resource;  /* NULL for a share, whose resources the settings name */

    /* From here on there are only plain values, because the score cache hashes their bytes. */
    uint16_t position; /* among the pod's containers, init containers first */
    uint8_t kind;      /* enum container_kind */
    bool unlimited;    /* the container has opted out of the limiter */
    int32_t count;
    int32_t memory;  /* MiB on each card; 0 if `percent` says it */
    int32_t percent; /* of each card's memory */
    int32_t cores;   /* percent of each card's compute */
    int32_t priority;
};

/* A zeroed struct is empty. */
struct requests {
    struct request *items;
    size_t count;
};

void requests_done(struct requests *requests);

static inline int32_t share_memory(int32_t memory, int32_t percent, int32_t card_memory)
{
    if (memory)
        return memory;
    return (int32_t)max64(1, (int64_t)card_memory * percent / 100);
}

/* The MiB that a request takes of a card that has `card_memory`. */
static inline int32_t request_memory(const struct request *request, int32_t card_memory)
{
    return share_memory(request->memory, request->percent, card_memory);
}

/* A pod spec's containers in kubelet's order. Start from a struct with only `spec` set. */
struct container_walk {
    const json_t *spec;
    json_t *container;
    const char *name, *list; /* "initContainers" or "containers" */
    size_t index, position, visited;
    enum container_kind kind;
};

/* Moves to the next container, and returns false after the last. */
bool container_next(struct container_walk *walk);

/* The container's limits. An extended resource must have one, and its request must be the same. */
json_t *container_limits(const struct container_walk *walk);

/* Reads a limit that must be a whole number of at most `most`. One that is absent reads as 0. */
int container_read_limit(const struct container_walk *walk, const char *resource, int64_t most,
                         int64_t *ret, struct error *err);

/* Adds a request of the walk's container for `count` devices. `resource` may be NULL. */
struct request *requests_add(struct requests *requests, const struct container_walk *walk,
                             const char *resource, int64_t count);

/* An integer amount from a resource list. It is 0 if it is absent or unreadable. */
int64_t resource_amount(const json_t *value);

/*
 * The text of a quantity, which JSON may give as a string or as a number. Returns NULL if `value`
 * is NULL. Text that had to be made is stored in `*made` too, which the caller frees.
 */
const char *quantity_text(const json_t *value, char **made);
