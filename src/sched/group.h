/*
 * The cycle for a group (core/pod_group.h): its members go through sched_run() one after another in
 * one snapshot, so each sees the room and the victims of those before it.
 *
 * kube-scheduler sees one pod at a time, so CPU and memory are checked here too. A member may use
 * the nodes that ledger_mark_unschedulable() noted for it, or any node if it has none noted.
 */
#pragma once

#include "core/pod_group.h"
#include "sched/cycle.h"

struct group_cycle {
    struct pod_info **members; /* unbound, and with no allocation. They are sorted in place */
    size_t n_members;
    size_t n_needed;      /* of these */
    enum cycle_goal goal; /* CYCLE_SCHEDULE or CYCLE_PLACE */
    int64_t now;
    bool may_provision; /* it may count on devices to come; if not, slices are evicted for */
};

struct group_decision {
    /* DECISION_PREEMPT if any member has victims. DECISION_PROVISION if some need new devices. */
    enum decision_type type;
    size_t n_fitting;
    struct pod_info *unfit; /* the first member that found no room, or NULL */
};

/*
 * Adds members to the snapshot, which must be empty, until `n_needed` have a place. Unless the
 * decision is DECISION_UNSCHEDULABLE, the caller may commit it.
 */
struct group_decision sched_run_group(struct snapshot *snapshot, const struct group_cycle *group);

/* What `unfit` lacks beside the members that fit. The snapshot must be open. The caller frees it.
 */
char *group_explain(struct ledger *ledger, const struct group_cycle *group, struct pod_info *unfit);

/*
 * Drops one member's place. Others may count on a part of a group that was to go whole for it, and
 * they take the rest of that group over as their victims.
 */
void group_release_member(struct ledger *ledger, struct pod_info *member);

/* Puts the members in the order in which they are placed: the largest first, and equals together.
 */
void group_sort(struct pod_info **members, size_t count);

/* Whether two members ask for the same. */
bool members_are_alike(const struct pod_info *a, const struct pod_info *b);
