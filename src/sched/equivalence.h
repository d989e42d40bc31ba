/*
 * Which pods the cycle cannot tell apart, so that what was found for one holds for the others. A
 * backlog is mostly made of copies of a few pods.
 */
#pragma once

#include "sched/cycle.h"

/* A hash of all that the cost of a pod's devices depends on, but for the node and the forecast. */
uint64_t cycle_requests_key(const struct cycle *cycle);

/*
 * Cycles with equal keys find room, by any means, on the same nodes, as far as these nodes pass
 * node_treats_equals_alike(). Whatever a step reads of a pod must be in the key. It is never 0.
 */
uint64_t cycle_equivalence_key(const struct cycle *cycle);

/* False if the node's answer may depend on the time, or on more of the pod than its key has. */
static inline bool node_treats_equals_alike(const struct cycle *cycle, const struct node *node)
{
    return !node->kubelet_may_reject && !node->reservation && !node->keeps_cpu_memory &&
           !cycle->has_filters;
}
