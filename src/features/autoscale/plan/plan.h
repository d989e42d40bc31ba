/*
 * Which new nodes the waiting pods need. No I/O.
 *
 * The pods are placed one after another on trial nodes, in one snapshot and on the terms of their
 * own cycles. So each counts against its quota and its team's ceiling before the next is tried, and
 * no node is planned for a pod that those would hold back.
 */
#pragma once

#include "features/autoscale/model/node_groups.h"

enum {
    MOST_PLANNED_PODS = 1000, /* the most urgent */
    MOST_PLANNED_NODES = 64,
};

struct scale_input {
    struct ledger *ledger;
    const struct settings *settings;
    const struct autoscale_config *config;
    const json_t *objects; /* the pods by UID, with their selectors and tolerations */
    int64_t now;
};

/* A zeroed struct is empty. */
struct scale_plan {
    struct planned_node {
        const struct node_group *group;
        size_t number;                /* among its group's, from 0 */
        struct cpu_memory cpu_memory; /* of its pods */
        struct strings pods;          /* UIDs */
    } * nodes;
    size_t n_nodes;
};

/* Why no node is ever asked for this waiting pod, or NULL. */
const char *scale_why_never(const struct pod *pod);

/*
 * The pods that have waited long enough, and that neither an eviction, a re-cut nor the fabric is
 * serving; the most urgent first. The caller frees the list.
 */
struct pod_info **scale_list_pods(const struct scale_input *input, int64_t wall_now,
                                  size_t *ret_count);

/* Fills an empty `ret`, and leaves the ledger as it was. The list's places are set to NULL. */
void scale_plan_make(const struct scale_input *input, struct pod_info **pods, size_t count,
                     struct scale_plan *ret);
void scale_plan_done(struct scale_plan *plan);

/* The group that would serve this pod alone; or NULL, with each group's reason in `why`. */
const struct node_group *scale_choose_group(const struct scale_input *input, struct pod_info *info,
                                            struct buf *why);
