/* Which slices a pod would get on a node, if its idle space were cut for that pod alone. */
#pragma once

#include "sched/plugin.h"

/* The plugin's `fit_once_made`. The slices of pods that a snapshot has removed count as idle. */
bool partitions_fit_once_made(const struct cycle *cycle, struct node *node,
                              struct device_allocations *ret);

/* The plugin's `list_places`: each start of each MIG profile that the pod wants, and each card. */
struct device_span *partitions_list_places(const struct cycle *cycle, const struct node *node,
                                           size_t *ret_count);
