/*
 * The cluster of one run: control's own ledger, and what kube-scheduler knows of the nodes.
 *
 * Every pod is placed by sched_run(), and every gang by sched_run_group(). A baseline (fgd.h,
 * default_scheduler.h) makes its choice first, and the cycle is then shown only that choice.
 */
#pragma once

#include "cmd/simulate/fgd.h"
#include "cmd/simulate/pods.h"

/* Who decides where pods go. */
struct simulated_policy {
    const struct settings *settings; /* with the policies for pods that name none */
    bool uses_fgd;                   /* in place of those policies */
    bool uses_default_scheduler;     /* for the pods without cards */
    bool holds_room;                 /* for large pods, in a timed run */
};

/* A pod that was evicted for another team's, and has left the ledger. */
struct simulated_victim {
    struct pod_origin origin;
    double allocated; /* what it had, in cards */
    bool is_first;    /* of its gang, whose other members follow; or it is in none */
};

struct simulated_cluster {
    const struct workload *workload;
    struct simulated_policy policy;
    struct ledger ledger;
    struct fgd fgd;
    struct node **nodes, **feasible;
    struct cpu_memory *spare;
    uint32_t *all; /* the index of each node, for cluster_place() */
    size_t n_nodes;
    int64_t now; /* in ms; a timed run sets it */

    struct simulated_victim *victims; /* all so far, in order */
    size_t n_victims;
};

/* Seed 0 keeps the workload's order of nodes, which breaks ties; any other shuffles it. */
void cluster_start(struct simulated_cluster *cluster, const struct workload *workload,
                   struct simulated_policy policy, uint64_t seed);
void simulated_cluster_done(struct simulated_cluster *cluster);

/* Adds a waiting pod. */
struct pod_info *cluster_add_pod(struct simulated_cluster *cluster, struct pod_origin origin);

/* The members of the pod's gang, or else the pod. The caller frees the list. */
struct pod_info **cluster_list_unit(struct pod_info *info, size_t *ret_count);

/*
 * Places a job's pod on one of the nodes with these indexes, or its whole gang on any nodes.
 * Returns false if there is no room. Pods that had to go are added to `victims`.
 */
bool cluster_place(struct simulated_cluster *cluster, struct pod_info *info, size_t job,
                   const uint32_t *indexes, size_t count);
void cluster_remove_pod(struct simulated_cluster *cluster, struct pod_info *info);

uint32_t cluster_index_of(const struct simulated_cluster *cluster, const struct node *node);

/* Whether the node has the CPU and the memory for a pod. */
static inline bool cluster_has_spare(const struct simulated_cluster *cluster, uint32_t index,
                                     const struct pod *pod)
{
    struct cpu_memory spare = cluster->spare[index];
    return (pod->cpu_memory.cpu <= spare.cpu) & (pod->cpu_memory.memory <= spare.memory);
}

/* In cards: each counts with the part of its memory that the allocation takes. */
double cards_allocated(const struct allocation *allocation);

/* Writes "pod,node,cards" with no line end. `allocation` is NULL for a pod that was left out. */
void write_placement(struct buf *out, const char *name, uint32_t copy,
                     const struct allocation *allocation);

/* Its two parts: "pod", and ",node,cards". */
void write_pod_name(struct buf *out, const char *name, uint32_t copy);
void write_place(struct buf *out, const struct allocation *allocation);
