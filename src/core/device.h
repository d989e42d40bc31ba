/* The devices of a node, of any kind (device_kind.h), and how much of each is used. */
#pragma once

#include <stddef.h>

#include "core/device_allocation.h"

struct device {
    char *uuid;
    char *type; /* interned (base/intern.h) by devices_add() */
    char *mode; /* NULL unless another plugin runs the card in a mode that allows no shares */

    /* What the node reports. These are plain values, whose bytes are compared and hashed. */
    int32_t index, numa;
    int32_t slots, memory, cores; /* as reported, after scaling; memory is in MiB */
    int32_t reserved;  /* MiB that the card's driver keeps; with `memory`, the nominal size */
    int32_t unmanaged; /* MiB used by processes that kerf did not place */
    uint32_t traits;   /* a hash of what else a module knows of its model; 0 if nothing */
    bool healthy, cordoned;
    bool idle;   /* the pods that booked its compute are not using it */
    bool in_use; /* as the node reports it, which lags for a moment after a pod ends */

    /* Kept by the ledger */
    uint8_t model;       /* a small number that stands for `type` */
    int16_t n_vacated;   /* slots that an open snapshot has freed */
    int32_t n_revocable; /* how many of the used slots belong to revocable allocations */
    struct device_amounts used;
};

#define DEVICE_FACTS_SIZE (offsetof(struct device, model) - offsetof(struct device, index))

/* A zeroed struct is empty. */
struct devices {
    struct device *items;
    size_t count;
};

void devices_add(struct devices *devices, struct device device); /* copies the strings */
struct device *devices_find(const struct devices *devices, const char *uuid);
void devices_done(struct devices *devices);

/* True if both lists have the same devices, however much of them is used. */
bool devices_equal(const struct devices *a, const struct devices *b);

static inline int64_t device_free_memory(const struct device *card, struct device_amounts used)
{
    return card->memory - card->unmanaged - used.memory;
}

/* The MiB that a share takes of a card. Asking for its nominal size means asking for all of it. */
static inline int32_t device_share_memory(const struct device *card, int32_t memory,
                                          int32_t percent)
{
    int32_t size = share_memory(memory, percent, card->memory);
    if (size > card->memory && size - card->memory <= card->reserved)
        return card->memory;
    return size;
}

static inline int32_t device_request_memory(const struct device *card,
                                            const struct request *request)
{
    return device_share_memory(card, request->memory, request->percent);
}

/* What kubelet counts as allocatable once it has caught up with these devices. */
int64_t devices_healthy_slots(const struct devices *devices);
