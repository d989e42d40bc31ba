/*
 * Which idle pods must be shrunk or evicted so that a waiting pod fits. No I/O.
 *
 * Evicting is a preemption with rules of its own, so disruption budgets, gangs and teams'
 * guarantees count as they always do. The cycle's step "reclaim" does it, to pods whose notice has
 * run out. A pod is evicted only for one of the same priority or higher, since its replacement
 * would otherwise preempt that pod in turn.
 */
#pragma once

#include "features/resize/model/forms.h"
#include "sched/plugin.h"

#define RECLAIM_STEP "reclaim"

/* Which pods a plan may use. */
struct reclaim_scope {
    /* For RECLAIM_SHRINK it also gives the size. */
    bool (*allows)(const void *arg, const struct pod_info *info, enum reclaim_action action,
                   struct resize_request *ret_size);
    const void *arg;
};

/* A zeroed struct is empty. */
struct reclaim_plan {
    struct node *node;
    enum reclaim_action action;
    struct strings uids;
};

void reclaim_plan_done(struct reclaim_plan *plan);

/* Shrinking comes first. The cycle's pod must not fit as things are. False if nothing helps. */
bool reclaim_plan_find(const struct cycle *cycle, struct reclaim_scope scope,
                       struct reclaim_plan *ret);

/* For a scope: the pods that have a notice of this action. */
bool reclaim_has_notice(const void *unused, const struct pod_info *info, enum reclaim_action action,
                        struct resize_request *ret_size);

/* Takes the UIDs of the pods that the cycle may now evict, and the time by the wall clock. */
void reclaim_set_due(struct ledger *ledger, struct strings *uids, int64_t wall);

extern const struct sched_plugin reclaim_plugin;
