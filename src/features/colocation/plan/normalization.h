/* Decides a Node's ratios (model/ratios.h), and the CPU limits to which one applies. No I/O. */
#pragma once

#include "features/colocation/model/topology.h"

#define NO_CPU_INFO "its NodeResourceTopology has no annotation " TOPOLOGY_CPU_INFO

/*
 * Sets `wanted->normalization`. If no ratio can be found it leaves the published one, and returns
 * why. `topology` may be NULL.
 */
const char *normalization_calculate(const struct colocation_layers *config,
                                    const struct ratio_strategy *strategy,
                                    const struct node_topology *topology,
                                    struct node_ratios *wanted);

/* Sets the rest of `wanted`, from its normalization ratio. */
void amplification_calculate(const struct ratio_strategy *strategy, struct node_ratios *wanted);

/* Whether the quotas that kubelet gave the pod are to be normalized: it shares the node's CPUs. */
bool normalization_applies(const json_t *pod);

/* The CFS quotas that kubelet sets. They are 0 where it sets none. */
int64_t kubelet_quota_of_container(const json_t *spec, const json_t *container);
int64_t kubelet_quota_of_pod(const json_t *spec);
