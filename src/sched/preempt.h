/*
 * Preemption: which pods must go so that another fits.
 *
 * kube-scheduler never preempts for a pod that only an extender refused, so kerf does that itself.
 * On each node it removes the possible victims in a snapshot, and then puts back every one that
 * the pod can do without. victims.h says who may go.
 *
 * Such a dry run is costly, so the search is by branch and bound. least_harm() rules most nodes
 * out and orders the rest, and a node is tried only if it might beat the best so far. A dry run
 * that has failed is not made again for an equal pod until the node changes.
 */
#pragma once

#include "sched/dry_run.h"
#include "sched/plugin.h"

/* The fewest and least important victims on one node. Returns false, with `ret` empty, if none
 * help. */
bool preempt_on(const struct cycle *cycle, struct node *node, struct preemption *ret);

/*
 * The least harmful preemption on the cycle's nodes, or the best that some 20 ms of search find
 * after the first. The pod must not fit on any of them as they are.
 */
bool preempt_plan(const struct cycle *cycle, struct preemption *ret);

/*
 * The same as a step's decision, for any plugin that evicts by its own victim_rules. A probe's
 * decision names its victims only with `needs_victims`.
 */
struct decision preempt_decide(const struct cycle *cycle, bool needs_victims);

/* "it fits on NODE without NAMESPACE/POD". The caller frees it. */
char *preempt_describe(const struct ledger *ledger, const struct decision *decision,
                       const struct trace *trace);

/* The cycle's step "preempt". */
extern const struct sched_plugin preempt_plugin;
