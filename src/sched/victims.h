/*
 * Who may be evicted for a pod, and with whom.
 *
 * A victim has a lower priority, or a plugin lets the pod evict it. The cycle's victim_rules can
 * spare it, or rank it otherwise. Disruption budgets and `preemptionPolicy` are honoured.
 *
 * A group (core/pod_group.h) loses members one by one only while it has more than it needs. Beyond
 * that its bound members are one candidate, on whatever node they run, and all must be free to go.
 * Pods that share a ResourceClaim are one candidate likewise.
 */
#pragma once

#include "sched/least_harm.h"

/* False if the bound pod must stay. Disruption budgets and its group are not looked at. */
bool victim_rank(const struct cycle *cycle, const struct pod_info *victim, struct victim_rank *ret);

/* One pod, or the members of a group. */
struct candidate_victim {
    struct pod_info *const *pods; /* the first is on the node */
    size_t count;
    struct harm harm; /* NO_HARM if it goes anyway */
    int64_t memory;   /* MiB that the first has, in shares or in devices that are made on demand */
    bool is_taken;    /* the set's snapshot has its allocations removed */

    /* The rest is private. */
    size_t first; /* among the set's pods */
    int surplus;  /* the allowance of its group, if it goes alone */
};

/* The candidates of one node. Set the first three members, and call victims_find(). */
struct victim_set {
    const struct cycle *cycle;
    struct node *node;
    bool
        takes_groups; /* if not, a group's members are candidates only as far as it has a surplus */

    struct candidate_victim *candidates; /* least harmful first */
    size_t n_candidates;
    int64_t steps;      /* as struct effort counts them */
    bool met_limit;     /* victim_take() has refused somebody */
    bool spares_groups; /* with `takes_groups` there would be other candidates */
    bool is_unsettled;  /* the answer can change though neither the node nor any cache key does */

    /* The rest is private. */
    struct snapshot snapshot;
    struct pod_info **pods;
    int *pdbs; /* for each of the pods, its allowance */
    size_t n_pods, n_pdbs;
    struct allowance {
        const void *of; /* a disruption budget or a group */
        int64_t left;
        bool is_whole; /* the group is one candidate */
    } * allowances;
    size_t n_allowances;
};

/* Opens a snapshot, which victim_set_done() aborts. */
void victims_find(struct victim_set *set);
void victim_set_done(struct victim_set *set);

/* Takes a candidate, unless a disruption budget, its group or the rules can spare no more. */
bool victim_take(struct victim_set *set, struct candidate_victim *candidate);

/* Puts a candidate back, or takes again one that has just been put back. */
void victim_set_taken(struct victim_set *set, struct candidate_victim *candidate, bool is_taken);

/* Whether the candidate has part of this device of the node. */
bool victim_is_on(const struct victim_set *set, const struct candidate_victim *candidate,
                  const struct device *device);

/*
 * For victims that kube-scheduler has chosen, by their UIDs: removes them in the snapshot, with the
 * rest of any group that they would break, whose UIDs it adds. Returns false if one must stay.
 */
bool victims_adopt(struct snapshot *snapshot, const struct cycle *cycle, struct strings *uids,
                   bool *ret_takes_group);
