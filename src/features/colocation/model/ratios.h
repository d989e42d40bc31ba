/*
 * The two ratios that control puts on a Node, as annotations.
 *
 * The normalization ratio says how fast the node's CPUs are. The amplification ratios say how much
 * more CPU and memory the node offers than kubelet reports. They take effect only while the Node
 * also has the annotation NODE_RAW_ALLOCATABLE, which keeps kubelet's own amounts.
 *
 * Ratios are stored with two decimals, so here they are in hundredths.
 */
#pragma once

#include "features/colocation/model/eviction_policy.h"

#define NODE_NORMALIZATION "node.koordinator.sh/cpu-normalization-ratio"
#define NODE_AMPLIFICATION "node.koordinator.sh/resource-amplification-ratio"
#define NODE_RAW_ALLOCATABLE "node.koordinator.sh/raw-allocatable"

enum { RATIO_MALFORMED = -1, RATIO_ABSENT = 0, RATIO_ONE = 100 };
enum { MAX_NORMALIZATION = 5, MAX_AMPLIFICATION = 100 }; /* these two are whole ratios */

struct node_ratios {
    int32_t normalization;
    int32_t amplification[N_NATIVE_RESOURCES];
    int32_t is_amplified; /* the Node has NODE_RAW_ALLOCATABLE */
};

struct node_ratios node_ratios_read(const json_t *node);

/* Adds the annotations of a merge patch that turns `old` into `wanted`. */
void node_ratios_patch(json_t *annotations, const struct node_ratios *old,
                       const struct node_ratios *wanted, struct cpu_memory raw);

/* The allocatable CPU and memory that kubelet reported, whether or not they are amplified now. */
struct cpu_memory node_raw_allocatable(const json_t *node);

/* What a node with these ratios offers. */
struct cpu_memory node_ratios_amplify(const struct node_ratios *ratios, struct cpu_memory raw);

/* Edits a Node whose status is being written, so that it offers what its annotations say. */
void node_amplify(json_t *node);

/* Sets `cpu` and `memory` in a resource list, but for an amount of 0. */
void resource_list_set(json_t *list, struct cpu_memory amounts);

/* Rounds as printing with two decimals does. */
int32_t ratio_to_hundredths(double ratio);

/* A count of batch-cpu times the normalization ratio, rounded up as Koordinator does. */
int64_t ratio_normalize_amount(int64_t amount, int32_t ratio);

/* A CFS quota divided by the ratio, rounded up. One that is not positive is no limit, and stays. */
int64_t ratio_normalize_quota(int64_t quota, int32_t ratio);
