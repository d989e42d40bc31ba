/*
 * How much of a node's free GPU the coming pods are not expected to be able to use, in MiB.
 * docs/least-waste.md explains the measure.
 */
#pragma once

#include "core/workload_profile.h"

/* What some cards could still give to one request class. Integers, so that changes undo exactly. */
struct class_capacity {
    int64_t cards, room;    /* the cards that can take one such request, and their free MiB */
    int64_t copies, filled; /* how many requests they can take in all, and those requests' MiB */
};

/* One node's cards, summed up for each request class of a forecast. */
struct fragmentation_sums {
    const struct workload_forecast *forecast;
    int64_t free; /* MiB */
    struct class_capacity capacities[MAX_REQUEST_CLASSES];
};

void fragmentation_start(struct fragmentation_sums *sums, const struct workload_forecast *forecast,
                         const struct devices *cards);

/* Of a card that was counted with `was` used, `now` is used. */
void fragmentation_change(struct fragmentation_sums *sums, const struct device *card,
                          struct device_amounts was, struct device_amounts now);

/* The node's fragmentation. `spare` is what it has left of its CPU and memory. */
double fragmentation_score(const struct fragmentation_sums *sums, struct cpu_memory spare);

/* The score as it would be after fragmentation_change(). */
double fragmentation_score_if(const struct fragmentation_sums *sums, struct cpu_memory spare,
                              const struct device *card, struct device_amounts was,
                              struct device_amounts now);

/*
 * A request for a percentage is content with any card. As far as other pods ask for MiB, a part of
 * the memory that it gets counts as fragmentation, or taking the largest card would pass for using
 * it.
 */
static inline double fragmentation_in_share(const struct workload_forecast *forecast,
                                            const struct request *request,
                                            const struct device *card)
{
    if (request->memory || request->kind == CONTAINER_INIT)
        return 0;
    return forecast->in_mib * device_request_memory(card, request) / 4;
}

/* True if two cards add the same to the sums when the same is used of each. */
static inline bool devices_alike(const struct device *a, const struct device *b)
{
    return a->model == b->model && a->memory == b->memory && a->unmanaged == b->unmanaged &&
           a->reserved == b->reserved && a->cores == b->cores && a->slots == b->slots &&
           a->healthy == b->healthy && a->cordoned == b->cordoned && a->traits == b->traits;
}
