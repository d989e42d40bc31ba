/*
 * A run in which time passes: a pod arrives, waits until it fits, runs, and leaves.
 *
 * Within one second, pods leave first, then waiting pods are tried, oldest first, and then new pods
 * arrive. A younger pod that fits goes ahead of a waiting one, but for the room that is held.
 *
 * Between events, no waiting pod fits anywhere. So waiting pods are tried only on the nodes that
 * have just gained room. Pods with equal requests wait in one line, and only its first is tried.
 * A gang is tried on all nodes, and so is a pod whose team has gained some leeway.
 *
 * A pod that is evicted goes to the back of its line, as its replacement would in a cluster.
 */
#pragma once

#include "cmd/simulate/replay.h"
#include "cmd/simulate/timeline.h"

enum { TIME_STEPS = 100 };

enum pod_size { SIZE_NO_CARD, SIZE_PART, SIZE_ONE, SIZE_TWO, SIZE_FOUR, SIZE_EIGHT, N_POD_SIZES };

struct timed_outcome {
    double allocated, demand; /* in cards, as means over the measured period */
    double allocated_curve[TIME_STEPS], waiting_curve[TIME_STEPS]; /* means over even steps of it */
    struct wait_figures all, by_size[N_POD_SIZES];
    struct move_figures moved;
    double cpu_seconds;
};

/* The workload must have its signatures. `replay->arrivals` is not used. */
void timed_run(const struct replay *replay, const struct timeline *timeline,
               struct timed_outcome *ret);
