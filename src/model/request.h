/* What one container asks for. */
#pragma once

#include "base/json.h"
#include "model/settings.h"

enum {
    MAX_CARDS = 64,       /* on a node, and so for a container */
    MAX_MEMORY = 1 << 22, /* MiB of one card that can be asked for: 4 TiB */
};

enum container_kind {
    CONTAINER_APP,
    CONTAINER_SIDECAR, /* an init container that keeps running */
    CONTAINER_INIT,
};

struct request {
    char *container;
    char *resource;    /* NULL for a share; else the kind of unit */
    uint16_t position; /* among the pod's containers, init containers first */
    uint8_t kind;
    bool unlimited; /* CUDA_DISABLE_CONTROL is set */
    int32_t count;
    int32_t memory;  /* MiB on each card; 0 if `percent` says it */
    int32_t percent; /* of each card's memory */
    int32_t cores;   /* percent of each card's compute */
    int32_t priority;
};

void requests_free(struct request *requests, size_t count);

/* A container's amounts as written. */
struct amounts {
    int64_t value[N_RESOURCES];
    bool present[N_RESOURCES];
};

/* Fails for nonsense, naming the container, the field and the valid range. */
int amounts_read(const json_t *container, const struct settings *settings, struct amounts *ret,
                 struct error *err);

/* Adds what is implied: the count for a bare share, and all the cores for a whole card. */
void amounts_complete(struct amounts *amounts, const struct settings *settings);

/* Fails for memory or cores without a count, for which kubelet would never call the agent. */
int amounts_check_count(const struct amounts *amounts, const char *container,
                        const struct settings *settings, struct error *err);

/* Fills in the amounts of a request, with the settings' defaults. */
void request_set_amounts(struct request *request, const struct amounts *amounts,
                         const struct settings *settings);

static inline int32_t share_memory(int32_t memory, int32_t percent, int32_t card_memory)
{
    return memory ? memory : (int32_t)max64(1, (int64_t)card_memory * percent / 100);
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

bool container_next(struct container_walk *walk);
