/* The parts of devices that are allocated to a pod's containers. */
#pragma once

#include "core/request.h"

/* One container's part of one device. */
struct device_allocation {
    char *uuid;
    int32_t memory, cores;
    uint16_t position; /* of the container */
    uint8_t kind;      /* the container's enum container_kind */
};

/* In the order of the containers. A zeroed struct is empty. */
struct device_allocations {
    struct device_allocation *items;
    size_t count;

    /*
     * A revocable allocation books memory and a slot but no compute, on cards whose compute other
     * pods have booked and are not using. When victims are chosen it counts for less than any
     * priority.
     */
    bool revocable;
};

struct device_amounts {
    int64_t slots, memory, cores;
};

#define UNLIMITED INT64_MAX
#define NO_LIMIT ((struct device_amounts){UNLIMITED, UNLIMITED, UNLIMITED})

void device_allocations_add(struct device_allocations *list,
                            struct device_allocation item); /* copies the UUID */

/* Adds copies of the items of `more`. It leaves `revocable` as it is. */
void device_allocations_add_all(struct device_allocations *list,
                                const struct device_allocations *more);
void device_allocations_done(struct device_allocations *list);

/*
 * What the pod takes of one device: the most that its containers use at any one time. Init
 * containers run one by one beside the sidecars before them, and count for nothing `after_init`.
 * With no `uuid` it is the same sum over all devices together.
 */
struct device_amounts device_allocations_sum(const struct device_allocations *list,
                                             const char *uuid, bool after_init);

/*
 * Gives each item the position and kind of its container, by matching the items to `requests` in
 * order. The stored form cannot be trusted for that, because HAMi does not always leave an empty
 * field for a container without cards. Returns false, and changes nothing, unless the counts agree.
 */
bool device_allocations_match(struct device_allocations *list, const struct request *requests,
                              size_t n_requests);

static inline void device_amounts_add(struct device_amounts *sum, struct device_amounts more)
{
    sum->slots += more.slots;
    sum->memory += more.memory;
    sum->cores += more.cores;
}

static inline bool device_amounts_equal(struct device_amounts a, struct device_amounts b)
{
    return a.slots == b.slots && a.memory == b.memory && a.cores == b.cores;
}

static inline struct device_amounts device_allocation_amounts(const struct device_allocation *item)
{
    return (struct device_amounts){1, item->memory, item->cores};
}
