/*
 * Preemption on one node. The candidates (victims.h) are removed in a snapshot, and then every one
 * that the pod can do without is put back.
 */
#pragma once

#include "sched/least_harm.h"

/* A zeroed struct is empty. */
struct preemption {
    struct node *node;
    struct device_allocations allocated; /* the pod's, once the victims are gone */
    struct strings victims;              /* UIDs; all are needed. Some may be leaving already */
    struct harm harm;
    bool takes_group; /* some victims go because their group does, and may be on other nodes */
};

void preemption_done(struct preemption *preemption);

/* Swaps the two if `next` is the better. */
void preemption_keep_better(struct preemption *best, struct preemption *next);

struct dry_run {
    const struct cycle *cycle;
    struct node *node;
    struct harm least;   /* that can be had, so a plan with no more ends the search */
    bool any_victims_do; /* the caller only asks whether there are some, and gets only the node */

    /* dry_run_plan() sets these. */
    int64_t steps;     /* as struct effort counts them */
    bool is_unsettled; /* as for struct victim_set */
};

/* Fills an empty `ret`, unless no victims help. */
bool dry_run_plan(struct dry_run *run, struct preemption *ret);
