/* Which loans, and pods of lower priority, must go so that a pod fits. */
#pragma once

#include "plan/place.h"

/* A zeroed struct is empty. */
struct preemption {
    struct node *node;
    struct grants grants;   /* the pod's, once the victims are gone */
    struct strings victims; /* UIDs; none could be spared. Some may be leaving already */
    int64_t highest_priority, n_evictions;
};

/*
 * The fewest and least important victims on one node, within the disruption budgets. Pods whose
 * UIDs are in `given` (which may be NULL) go anyway. False, with `ret` empty, if that is no help.
 */
bool preempt_on(const struct ledger *ledger, const struct placing *placing, struct node *node,
                const struct strings *given, struct preemption *ret);

/* The least harmful of `nodes`, some of which may be NULL. */
bool preempt_plan(const struct ledger *ledger, const struct placing *placing,
                  struct node *const *nodes, size_t n_nodes, struct preemption *ret);

void preemption_done(struct preemption *preemption);
