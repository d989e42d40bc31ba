/*
 * Calculates the extended resources that a Node should publish, and whether they differ enough
 * from the published amounts to be worth a write. It has no I/O.
 *
 * There is one calculation for each of Koordinator's noderesource plugins: normalization,
 * amplification, batch, mid, GPU and RDMA. The result starts as a copy of what is published, so a
 * calculation that is switched off leaves its resources alone. The arithmetic keeps Koordinator's
 * order, so that it rounds alike.
 */
#pragma once

#include "core/ledger.h"
#include "features/colocation/model/topology.h"

/* All pointers are borrowed. Any but the first two may be NULL. */
struct reclaim_input {
    const struct koord_node_facts *facts;
    const struct colocation_strategy *strategy;
    const struct node *node; /* for its pods */
    const struct node_metric *metric;
    const struct koord_device_totals *devices;
    const struct node_topology *topology;
    const struct colocation_layers *normalization; /* NULL if no valid config was ever seen */

    int64_t now;           /* Unix time */
    unsigned calculations; /* from reclaim_select() */
    bool unconfigured;     /* no valid config was ever seen: batch and mid stay as they are */
    bool agent_is_gone;    /* the agent that wrote the metric has gone */
    bool publish_gpu_shared;
    bool keep_amplification; /* no valid config of it was ever seen */
};

struct reclaim_result {
    int64_t amounts[N_KOORD_RESOURCES]; /* ABSENT to remove; as published to leave alone */
    const char *labels[N_GPU_LABELS];   /* NULL to leave alone */
    struct cpu_memory origin; /* batch, before third parties' allocations are subtracted */
    bool has_origin;
    struct node_ratios ratios;
    const char *why_not_normalized; /* NULL unless the node is to be, and has no ratio */
};

/* Reads a list such as "*,-MidResource", in which the first mention of a name decides. */
int reclaim_select(const char *list, unsigned *ret, struct error *err);

/* Whether a list from reclaim_select() has the calculation of this name. */
bool reclaim_selects(unsigned selected, const char *name);

/* Returns why the NodeMetric allows the node to lend nothing, or NULL if it can be used. */
const char *reclaim_why_degraded(const struct reclaim_input *input);

struct reclaim_result reclaim_calculate(const struct reclaim_input *input);

/* Whether to write now. `age` is the seconds since the last write, or INT64_MAX for never. */
bool reclaim_is_due(const struct reclaim_input *input, const struct reclaim_result *result,
                    int64_t age);

/*
 * The batch resources of each of the topology's zones, which are ABSENT if the node lends none.
 * Returns false if the zones are to stay as they are.
 */
bool reclaim_calculate_zones(const struct reclaim_input *input, struct cpu_memory ret[MAX_ZONES]);
bool reclaim_zones_are_due(const struct reclaim_input *input, const struct cpu_memory *batch,
                           int64_t age);

/* A merge patch for the Node's status. The caller owns it. */
json_t *reclaim_patch(const struct koord_node_facts *facts, const struct reclaim_result *result);
