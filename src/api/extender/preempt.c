/* The verb `preempt`, which kube-scheduler calls before it evicts pods for CPU or memory. */
#include "sched/preempt.h"

#include "api/extender/extender.h"
#include "core/pod_group.h"
#include "sched/queue.h"
#include "sched/victims.h"

/* Adds the victims that the pod's devices need on the plan's node. False if no victims will do. */
static bool complete_victims(const struct cycle *cycle, struct preemption *plan)
{
    struct unschedulable_reason why;
    if (fit_pod(cycle, plan->node, &plan->allocated, &why))
        return true;
    AUTO(preemption) more = {0};
    if (!preempt_on(cycle, plan->node, &more))
        return false;
    for (size_t i = 0; i < more.victims.count; i++)
        if (!strings_has(&plan->victims, more.victims.items[i]))
            strings_add(&plan->victims, more.victims.items[i]);
    plan->takes_group |= more.takes_group;
    plan->allocated = more.allocated;
    more.allocated = (struct device_allocations){0};
    return true;
}

static bool has_devices_besides_shares(const struct node *node)
{
    for (size_t i = 0; i < node->resources.n_sets; i++)
        if (!node->resources.sets[i].kind->has_shares && node->resources.sets[i].devices.count)
            return true;
    return false;
}

/* Whether the pod could have its devices once the plan's victims, which may grow, have gone. */
static bool frees_devices(const struct cycle *cycle, struct preemption *plan)
{
    const struct pod *pod = cycle->pod;
    if (pod->rules && (!plan->node || rules_filter(pod, plan->node)))
        return false;
    if (pod_has_shares(pod))
        return plan->node && complete_victims(cycle, plan);
    /* Here kerf allocates nothing to the pod by name, so kube-scheduler's choice stands. */
    if (!pod->kind || !plan->node || !has_devices_besides_shares(plan->node))
        return true;
    return complete_victims(cycle, plan);
}

/*
 * Fills an empty plan from the victims that kube-scheduler names on its node. It would delete a
 * member that waits in its bind, and still count its CPU. So such a member is left out, and its
 * group is stored in `*ret_parked`. Where a plugin has rules for victims, only a neighbour in its
 * namespace gives way so; another is judged once it is bound.
 */
static bool is_worth_preempting(const struct cycle *cycle, const json_t *victims,
                                struct preemption *plan, struct pod_group **ret_parked)
{
    AUTO(snapshot) snapshot = snapshot_begin(cycle->ledger);
    for_each_json (victim, victims) {
        const char *uid = text_or(json_text_at(victim, "UID"), "");
        struct pod_info *info = ledger_pod(cycle->ledger, uid);
        if (!info || !info->allocations || !pod_awaits_group(info)) {
            if (*uid)
                strings_add(&plan->victims, uid);
            continue;
        }
        if (cycle->victim_rules.rank && !streq(info->pod->namespace, cycle->pod->namespace))
            return false;
        if (!info->allocations->is_removed)
            snapshot_remove(&snapshot, info->allocations);
        *ret_parked = info->group;
    }
    return victims_adopt(&snapshot, cycle, &plan->victims, &plan->takes_group) &&
           frees_devices(cycle, plan);
}

/* kube-scheduler evicts on one node only, so kerf carries out a plan that takes a whole group. */
static void evict_with_groups(struct control *control, struct pod_info *info,
                              struct preemption *plan)
{
    ledger_release(&control->ledger, info, NULL);
    ledger_assume(&control->ledger, info, plan->node, &plan->allocated, now_ms() + ASSUME_MS);
    ledger_set_victims(&control->ledger, info, &plan->victims);
    evict_for(control, info);
}

static void set_victims(json_t *candidate, const struct strings *victims)
{
    json_t *pods = json_array();
    for (size_t i = 0; i < victims->count; i++)
        json_array_append_new(pods, json_pack("{ss}", "UID", victims->items[i]));
    json_object_set_new(candidate, "Pods", pods);
}

static void add_useful_nodes(struct extender_call *call, struct pod_info *info, json_t *useful)
{
    struct ledger *ledger = &call->control->ledger;
    struct cycle cycle = cycle_begin(ledger, info, now_ms());
    if (cycle.terms.blocked)
        return;
    AUTO(preemption) with_groups = {0};
    struct pod_group *in_the_way = NULL;
    const char *name;
    json_t *candidate;
    json_object_foreach (json_at(call->body, "NodeNameToMetaVictims"), name, candidate) {
        AUTO(preemption) plan = {.node = ledger_node(ledger, name)};
        struct pod_group *parked = NULL;
        if (!is_worth_preempting(&cycle, json_at(candidate, "Pods"), &plan, &parked))
            continue;
        if (parked) {
            in_the_way = parked;
        } else if (!plan.takes_group) {
            set_victims(candidate, &plan.victims);
            json_object_set(useful, name, candidate);
        } else if (plan.node) {
            plan.harm.n_evictions = (int64_t)plan.victims.count;
            preemption_keep_better(&with_groups, &plan);
        }
    }
    if (!json_object_size(useful) && in_the_way)
        in_the_way->is_in_the_way = true;
    else if (!json_object_size(useful) && with_groups.node)
        evict_with_groups(call->control, info, &with_groups);
}

void serve_preempt(struct extender_call *call)
{
    struct pod_info *info = call_pod(call);
    if (!info)
        return;
    json_t *useful = json_object();
    /*
     * If we are making room for the pod ourselves, nobody else need go. And kube-scheduler cannot
     * tell whether the rest of a group would fit.
     */
    if (!info->victims.count && !pod_awaits_group(info) &&
        !queue_awaits_devices(&call->control->ledger, info, now_ms()))
        add_useful_nodes(call, info, useful);
    call_reply(call, json_pack("{so}", "NodeNameToMetaVictims", useful));
}
