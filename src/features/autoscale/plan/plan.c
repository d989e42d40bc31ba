#include "features/autoscale/plan/plan.h"

#include "core/pod_group.h"
#include "core/trial_nodes.h"
#include "sched/eligible.h"
#include "sched/explain.h"
#include "sched/queue.h"
#include "sched/select.h"

enum { LEAST_PRIORITY = -10 }; /* the Cluster Autoscaler's own cut-off */

struct group_trial {
    const struct node_group *group;
    struct node *empty; /* the group's next node */
    struct node **used;
    size_t n_used;
    int64_t n_left; /* that may still be added */
};

struct scale_planner {
    const struct scale_input *input;
    struct trial_nodes trial;
    struct snapshot snapshot;
    struct group_trial *groups;
    size_t n_groups, n_used;
    uint32_t first_number; /* of the trial nodes */
};

const char *scale_why_never(const struct pod *pod)
{
    if (!pod_has_shares(pod))
        return "nodes are asked for only for shares and whole cards";
    if (pod->is_daemon)
        return "no node is asked for a DaemonSet's pod";
    if (pod->priority < LEAST_PRIORITY)
        return "no node is asked for a pod with a priority below -10";
    return NULL;
}

/* A pod that kube-scheduler keeps off every node is in no batch, and no provisioner can help it. */
static bool has_no_other_means(const struct pod_info *info, int64_t now)
{
    if (info->allocations || info->pod->nominated)
        return false;
    return info->no_provisioner || !queue_is_expected_back(info, now);
}

static int compare_urgency(const void *left, const void *right)
{
    const struct pod *a = (*(struct pod_info *const *)left)->pod;
    const struct pod *b = (*(struct pod_info *const *)right)->pod;
    if (pod_is_ahead_of(a, b) || pod_is_ahead_of(b, a))
        return pod_is_ahead_of(b, a) - pod_is_ahead_of(a, b);
    return strcmp(a->uid, b->uid);
}

struct pod_info **scale_list_pods(const struct scale_input *input, int64_t wall_now,
                                  size_t *ret_count)
{
    struct pod_info **pods = NULL;
    size_t count = 0;
    for (struct pod_info *info = input->ledger->unbound; info; info = info->next) {
        const struct pod *pod = info->pod;
        bool waits = pod->is_ours && pod->unschedulable && !pod->fault && !pod->leaving;
        if (waits && !scale_why_never(pod) && wall_now - pod->since >= input->config->after_ms &&
            has_no_other_means(info, input->now) && json_at(input->objects, pod->uid))
            *APPEND(pods, count) = info;
    }
    if (pods)
        qsort(pods, count, sizeof(struct pod_info *), compare_urgency);
    *ret_count = (size_t)min64((int64_t)count, MOST_PLANNED_PODS);
    return pods;
}

static void add_empty_node(struct scale_planner *planner, struct group_trial *trial)
{
    AUTO(node_resources) resources = {0};
    node_group_resources(trial->group, planner->input->settings, &resources);
    trial->empty = trial_nodes_add(&planner->trial, &resources);
    trial->empty->selectable = xstrdup(trial->group->selectable);
}

/* A node that nobody uses yet takes the place of a planned one, so it does not count as well. */
static void planner_begin(struct scale_planner *planner, const struct scale_input *input)
{
    const struct autoscale_config *config = input->config;
    *planner = (struct scale_planner){.input = input,
                                      .trial = {.ledger = input->ledger},
                                      .snapshot = snapshot_begin(input->ledger),
                                      .groups = xcalloc(config->n_groups, sizeof *planner->groups),
                                      .n_groups = config->n_groups,
                                      .first_number = input->ledger->nodes_made};
    for (size_t i = 0; i < config->n_groups; i++) {
        planner->groups[i].group = &config->groups[i];
        planner->groups[i].n_left = config->groups[i].max_nodes;
        add_empty_node(planner, &planner->groups[i]);
    }
    for (const struct node *node = input->ledger->nodes; node; node = node->hh.next) {
        if (!node->exists || !node_is_occupied(node))
            continue;
        const struct node_group *group = node_group_of(config, node);
        if (group)
            planner->groups[group - config->groups].n_left--;
    }
}

static void scale_planner_done(struct scale_planner *planner)
{
    snapshot_abort(&planner->snapshot);
    trial_nodes_done(&planner->trial);
    for (size_t i = 0; i < planner->n_groups; i++)
        free(planner->groups[i].used);
    free(planner->groups);
}

static const json_t *spec_of(const struct scale_planner *planner, const struct pod *pod)
{
    return json_at(planner->input->objects, pod->uid, "spec");
}

static bool try_node(struct scale_planner *planner, const struct cycle *cycle, struct node *node)
{
    AUTO(device_allocations) devices = {0};
    struct unschedulable_reason why;
    if (!cpu_memory_holds(node_spare(node), cycle->pod->cpu_memory) ||
        !fit_pod(cycle, node, &devices, &why))
        return false;
    snapshot_add(&planner->snapshot, cycle->info, node, &devices);
    return true;
}

/* The members of a gang wait together, though some of them have room. */
static bool try_real_nodes(struct scale_planner *planner, const struct cycle *cycle)
{
    for (struct node *node = cycle->ledger->nodes; node; node = node->hh.next) {
        bool is_real = node->number < planner->first_number;
        if (is_real && node->exists && pod_would_fit(cycle, node) &&
            pod_spec_allows_node(spec_of(planner, cycle->pod), node) &&
            try_node(planner, cycle, node))
            return true;
    }
    return false;
}

static bool try_used_nodes(struct scale_planner *planner, const struct cycle *cycle,
                           const struct group_trial *trial)
{
    for (size_t i = 0; i < trial->n_used; i++)
        if (try_node(planner, cycle, trial->used[i]))
            return true;
    return false;
}

static bool try_new_node(struct scale_planner *planner, const struct cycle *cycle,
                         struct group_trial *trial)
{
    if (trial->n_left <= 0 || planner->n_used == MOST_PLANNED_NODES ||
        !try_node(planner, cycle, trial->empty))
        return false;
    *APPEND(trial->used, trial->n_used) = trial->empty;
    trial->n_left--;
    planner->n_used++;
    add_empty_node(planner, trial);
    return true;
}

/* A node that is planned anyway is filled before another is added, whatever its group. */
static void place_pod(struct scale_planner *planner, struct pod_info *info)
{
    struct cycle cycle = cycle_begin(planner->input->ledger, info, planner->input->now);
    if (cycle.terms.blocked || (pod_awaits_group(info) && try_real_nodes(planner, &cycle)))
        return;
    AUTO_FREE struct group_trial **suitable = NULL;
    size_t n_suitable = 0;
    for (size_t i = 0; i < planner->n_groups; i++) {
        struct group_trial *trial = &planner->groups[i];
        struct unschedulable_reason why;
        if (!fit_pod(&cycle, trial->empty, NULL, &why) ||
            !pod_spec_allows_node(spec_of(planner, info->pod), trial->empty))
            continue;
        if (try_used_nodes(planner, &cycle, trial))
            return;
        *APPEND(suitable, n_suitable) = trial;
    }
    for (size_t i = 0; i < n_suitable; i++)
        if (try_new_node(planner, &cycle, suitable[i]))
            return;
}

/* A member that wants no card is left to the autoscaler, which understands it. */
static bool group_would_start(const struct pod_group *group)
{
    size_t n_placed = 0;
    for (size_t i = 0; i < group->n_members; i++)
        n_placed += pod_counted_allocation(group->members[i]) || !group->members[i]->pod->kind;
    return n_placed >= group->n_needed;
}

static bool has_pods(const struct node *node)
{
    for (const struct allocation *each = node->allocations; each; each = each->next)
        if (!each->is_removed)
            return true;
    return false;
}

/* The nodes that were added for a gang which cannot start are the last, and count no longer. */
static void give_back_unused(struct scale_planner *planner, struct group_trial *trial)
{
    while (trial->n_used && !has_pods(trial->used[trial->n_used - 1])) {
        trial->n_used--;
        trial->n_left++;
        planner->n_used--;
    }
}

/* Places the first pod's gang, or none of it, and sets the members' places to NULL. */
static void place_group(struct scale_planner *planner, struct pod_info **pods, size_t count)
{
    const struct pod_group *group = pods[0]->group;
    AUTO_FREE struct allocation **placed = NULL;
    size_t n_placed = 0;
    for (size_t i = 0; i < count; i++) {
        if (!pods[i] || pods[i]->group != group)
            continue;
        struct pod_info *member = MOVE(pods[i]);
        place_pod(planner, member);
        if (member->allocations)
            *APPEND(placed, n_placed) = member->allocations;
    }
    if (group_would_start(group))
        return;
    for (size_t i = 0; i < n_placed; i++)
        snapshot_remove(&planner->snapshot, placed[i]);
    for (size_t i = 0; i < planner->n_groups; i++)
        give_back_unused(planner, &planner->groups[i]);
}

static void list_nodes(const struct group_trial *trial, struct scale_plan *plan)
{
    for (size_t i = 0; i < trial->n_used; i++) {
        const struct node *node = trial->used[i];
        struct strings pods = {0};
        for (const struct allocation *each = node->allocations; each; each = each->next)
            if (!each->is_removed)
                strings_add(&pods, each->info->pod->uid);
        *APPEND(plan->nodes, plan->n_nodes) =
            (struct planned_node){trial->group, i, node->cpu_memory_used, pods};
    }
}

void scale_plan_make(const struct scale_input *input, struct pod_info **pods, size_t count,
                     struct scale_plan *ret)
{
    if (!count || !input->config->n_groups)
        return;
    AUTO(scale_planner) planner = {0};
    planner_begin(&planner, input);
    for (size_t i = 0; i < count; i++) {
        if (pods[i] && pod_awaits_group(pods[i]))
            place_group(&planner, pods + i, count - i);
        else if (pods[i])
            place_pod(&planner, MOVE(pods[i]));
    }
    for (size_t i = 0; i < planner.n_groups; i++)
        list_nodes(&planner.groups[i], ret);
}

void scale_plan_done(struct scale_plan *plan)
{
    for (size_t i = 0; i < plan->n_nodes; i++)
        strings_done(&plan->nodes[i].pods);
    free(plan->nodes);
    *plan = (struct scale_plan){0};
}

/* NULL if a new node of the group would take the pod. The caller frees it. */
static char *why_not_group(const struct scale_planner *planner, struct cycle cycle,
                           const struct group_trial *trial)
{
    const char *ineligible = why_not_eligible(cycle.pod, spec_of(planner, cycle.pod), trial->empty);
    if (ineligible)
        return xprintf("its nodes are %s", ineligible);
    struct unschedulable_reason why;
    cycle.nodes = &trial->empty;
    cycle.n_nodes = 1;
    if (!fit_pod(&cycle, trial->empty, NULL, &why))
        return explain_unschedulable(&cycle);
    if (trial->n_left <= 0)
        return xprintf("its maxNodes, %d, are in use", trial->group->max_nodes);
    return NULL;
}

const struct node_group *scale_choose_group(const struct scale_input *input, struct pod_info *info,
                                            struct buf *why)
{
    AUTO(scale_planner) planner = {0};
    planner_begin(&planner, input);
    struct cycle cycle = cycle_begin(input->ledger, info, input->now);
    for (size_t i = 0; i < planner.n_groups; i++) {
        const struct node_group *group = planner.groups[i].group;
        AUTO_FREE char *reason = why_not_group(&planner, cycle, &planner.groups[i]);
        if (!reason)
            return group;
        AUTO_FREE char *text = xprintf("%s: %s", group->name, reason);
        buf_join(why, ". ", text);
    }
    return NULL;
}
