#include "features/partition/plan/plugin.h"

#include "core/pod_group.h"
#include "features/partition/model/kinds.h"
#include "features/partition/plan/mode_plan.h"
#include "features/partition/plan/mode_step.h"
#include "features/partition/plan/once_made.h"
#include "features/partition/plan/plan.h"
#include "sched/node_faults.h"
#include "vendor/nvidia/public/names.h"

#define STEP "re-cut"

static bool can_be_repartitioned_for(const struct cycle *cycle, struct node *node)
{
    struct pod_info *waiting = cycle->info;
    AUTO(geometry_plan) plan;
    geometry_plan_start(&plan, node, node_partitions(node)->state == PLAN_PENDING);
    plan.now = cycle->now;
    partition_plan(&plan, 1, &waiting, 1);
    return !waiting;
}

/* Plans as the next batch would if this pod were the only one in it. */
static bool plan_alone(const struct cycle *cycle, struct trace *trace)
{
    size_t n_tried = 0;
    for (size_t i = 0; i < cycle->n_nodes; i++) {
        struct node *node = cycle->nodes[i];
        if (!node || !node_partitions(node) || node_why_unavailable(node, cycle->now))
            continue;
        n_tried++;
        if (!can_be_repartitioned_for(cycle, node))
            continue;
        bool has_failed = node_partitions(node)->state == PLAN_FAILED;
        trace_add(trace, STEP, true, "idle space on %s can be cut for it%s", node->name,
                  has_failed ? ", but that node's last plan failed: see its events" : "");
        return true;
    }
    if (mode_step_helps(cycle, trace, STEP))
        return true;
    AUTO_FREE char *others = mode_step_why_not(cycle);
    if (n_tried)
        trace_add(trace, STEP, false,
                  "too little space is idle on the %zu node%s that can be cut%s%s", n_tried,
                  n_tried == 1 ? "" : "s", others ? "; " : "", text_or(others, ""));
    else
        trace_add(trace, STEP, false,
                  "none of its nodes has the label " NODE_PARTITIONING " and a serving agent");
    return false;
}

/* An earlier process may have evicted for the pod, and ended before the slices were cut. */
static bool has_space_on_nominated_node(const struct cycle *cycle)
{
    for (size_t i = 0; i < cycle->n_nodes; i++)
        if (cycle->nodes[i] && streq(cycle->nodes[i]->name, cycle->pod->nominated)) {
            struct cycle once_made = *cycle;
            once_made.terms.flags |= TERM_ONCE_MADE;
            return partitions_fit_once_made(&once_made, cycle->nodes[i], NULL);
        }
    return false;
}

/* A pod joins no batch if the last one could not serve it, or if a preemption for it has begun. */
static bool may_join_batch(const struct cycle *cycle)
{
    if (cycle->info->no_provisioner || cycle->pod->is_daemon)
        return false;
    if (cycle->pod->nominated)
        return has_space_on_nominated_node(cycle);
    for (size_t i = 0; i < cycle->n_nodes; i++)
        if (cycle->nodes[i] && node_partitions(cycle->nodes[i]))
            return true;
    return false;
}

/* A share can only gain from a card that leaves MIG or MPS mode. */
static bool helps_share(const struct cycle *cycle, struct trace *trace)
{
    bool joins_batch =
        !cycle->info->no_provisioner && !cycle->pod->is_daemon && !cycle->pod->nominated;
    if ((trace || joins_batch) && mode_step_helps(cycle, trace, STEP))
        return true;
    AUTO_FREE char *others = trace ? mode_step_why_not(cycle) : NULL;
    trace_add(trace, STEP, false, "it asks for no MIG or MPS slice%s%s", others ? "; " : "",
              text_or(others, ""));
    return false;
}

static struct decision post_filter(const struct cycle *cycle, struct trace *trace)
{
    bool may_help;
    if (!pod_has_partitions(cycle->pod))
        may_help = helps_share(cycle, trace);
    else
        may_help = trace ? plan_alone(cycle, trace) : may_join_batch(cycle);
    if (!may_help)
        return (struct decision){0};
    return (struct decision){.type = DECISION_PROVISION};
}

/* If a gang's members all counted on the one idle card, none would preempt for the rest. */
static bool goes_before_evictions(const struct cycle *cycle)
{
    return pod_has_shares(cycle->pod) && !pod_awaits_group(cycle->info) &&
           ledger_may_have_auto_cards(cycle->ledger);
}

static void plan_batch(struct ledger *ledger, struct pod_info **waiting, size_t count, int64_t now)
{
    AUTO_FREE struct geometry_plan *plans = NULL;
    size_t n_plans = 0;
    for (struct node *node = ledger->nodes; node; node = node->hh.next) {
        if (!node_partitions(node) || node_why_unavailable(node, now))
            continue;
        struct geometry_plan *plan = APPEND(plans, n_plans);
        geometry_plan_start(plan, node, node_partitions(node)->state == PLAN_PENDING);
        plan->frozen = false; /* the node's next plan will do too */
        plan->now = now;
    }
    partition_plan(plans, n_plans, waiting, count);
    AUTO(mode_plans) modes = mode_plans_start(plans, n_plans);
    mode_plans_serve(&modes, ledger, waiting, count, now);
    for (size_t i = 0; i < n_plans; i++)
        geometry_plan_done(&plans[i]);
}

static char *explain(const struct cycle *cycle)
{
    const struct pod *pod = cycle->pod;
    if (!cycle_is_without(cycle, &partition_module))
        return NULL;
    if (pod_has_partitions(pod))
        return xprintf(
            "no other plugin offers enough of %s, and the feature slices is switched off",
            pod->requests->resource);
    if (pod_has_shares(pod) && pod->constraints->excludes_shares)
        return xstrdup(POD_MODE " asks for a slice, and the feature slices is switched off");
    return NULL;
}

const struct sched_plugin partition_plugin = {
    .post_filter = post_filter,
    .step = STEP,
    .is_discreet = true,
    .cost = COST_RECONFIGURATION,
    .goes_before_evictions = goes_before_evictions,
    .could_ever_serve = modes_could_serve,
    .plan_batch = plan_batch,
    .explain = explain,
    .fit_once_made = partitions_fit_once_made,
    .list_places = partitions_list_places,
};
