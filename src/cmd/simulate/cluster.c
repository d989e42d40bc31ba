#include "cmd/simulate/cluster.h"

#include "cmd/simulate/csv.h"
#include "cmd/simulate/default_scheduler.h"
#include "cmd/simulate/dice.h"
#include "cmd/simulate/quotas.h"
#include "sched/group.h"

static struct node *add_node(struct ledger *ledger, const struct workload_node *source)
{
    const struct devices *cards = resources_cards(&source->resources);
    struct node_resources resources = {
        .cpu_memory = source->resources.cpu_memory, .device_ids = INT32_MAX, .managed = true};
    for (size_t i = 0; i < cards->count; i++)
        devices_add(resources_need_devices(&resources, share_kind()), cards->items[i]);
    if (source->resources.links) {
        size_t size = cards->count * cards->count * sizeof *resources.links;
        resources.links = memcpy(xcalloc(size, 1), source->resources.links, size);
    }
    ledger_put_node(ledger, source->name, &resources);
    return ledger_node(ledger, source->name);
}

void cluster_start(struct simulated_cluster *cluster, const struct workload *workload,
                   struct simulated_policy policy, uint64_t seed)
{
    size_t count = workload->n_nodes;
    *cluster = (struct simulated_cluster){.workload = workload,
                                          .policy = policy,
                                          .nodes = xcalloc(count, sizeof(struct node *)),
                                          .feasible = xcalloc(count, sizeof(struct node *)),
                                          .spare = xcalloc(count, sizeof(struct cpu_memory)),
                                          .all = xcalloc(count, sizeof(uint32_t)),
                                          .n_nodes = count};
    AUTO_FREE size_t *order = xcalloc(count, sizeof *order);
    struct dice dice = {hash_number(1, seed), 0};
    for (size_t i = 0; i < count; i++) {
        size_t other = seed ? roll(&dice, i + 1) : i;
        order[i] = order[other];
        order[other] = i;
    }
    for (uint32_t i = 0; i < count; i++) {
        cluster->nodes[i] = add_node(&cluster->ledger, &workload->nodes[order[i]]);
        cluster->spare[i] = node_spare(cluster->nodes[i]);
        cluster->all[i] = i;
    }
    quotas_feed(&cluster->ledger, workload->quotas, policy.settings);
    if (policy.uses_fgd)
        fgd_start(&cluster->fgd, workload);
}

void simulated_cluster_done(struct simulated_cluster *cluster)
{
    ledger_done(&cluster->ledger);
    fgd_done(&cluster->fgd);
    free(cluster->nodes);
    free(cluster->feasible);
    free(cluster->spare);
    free(cluster->all);
    free(cluster->victims);
}

/* The ledger numbers nodes in the order in which they are added. */
uint32_t cluster_index_of(const struct simulated_cluster *cluster, const struct node *node)
{
    uint32_t index = node->number - cluster->nodes[0]->number;
    assert(index < cluster->n_nodes && cluster->nodes[index] == node);
    return index;
}

/* A member of a gang goes to kerf's scheduler even with no card. */
static bool is_for_default_scheduler(const struct simulated_cluster *cluster, size_t job)
{
    const struct workload_job *source = &cluster->workload->jobs[job];
    return cluster->policy.uses_default_scheduler && !source->pod->n_requests && !source->n_members;
}

struct pod_info *cluster_add_pod(struct simulated_cluster *cluster, struct pod_origin origin)
{
    struct pod *pod = simulated_pod_new(cluster->workload, origin, cluster->policy.settings);
    /* Held room stops the default scheduler only by its taint. */
    if (is_for_default_scheduler(cluster, origin.job))
        pod->priority = INT32_MAX;
    return ledger_put_pod(&cluster->ledger, pod);
}

struct pod_info **cluster_list_unit(struct pod_info *info, size_t *ret_count)
{
    struct pod_info **unit = NULL;
    *ret_count = 0;
    for (size_t i = 0; info->group && i < info->group->n_members; i++)
        *APPEND(unit, *ret_count) = info->group->members[i];
    if (!info->group)
        *APPEND(unit, *ret_count) = info;
    return unit;
}

void cluster_remove_pod(struct simulated_cluster *cluster, struct pod_info *info)
{
    const struct node *node = NULL;
    if (info->allocations)
        node = info->allocations->node;
    ledger_remove_pod(&cluster->ledger, info->pod->uid);
    if (node)
        cluster->spare[cluster_index_of(cluster, node)] = node_spare(node);
}

/* Pods have no priorities, so only quotas can give one the right to evict. */
static enum cycle_goal goal_of(const struct simulated_cluster *cluster, bool wants_cards)
{
    if (cluster->workload->quotas && wants_cards)
        return CYCLE_SCHEDULE;
    return CYCLE_PLACE;
}

/* No controller runs, and victims go at once, so a pod is placed now or not at all. */
static struct node *run_cycle(struct simulated_cluster *cluster, struct pod_info *info,
                              struct node *const *nodes, size_t count)
{
    AUTO(snapshot) snapshot = snapshot_begin(&cluster->ledger);
    struct cycle cycle = cycle_begin(&cluster->ledger, info, cluster->now);
    cycle.nodes = nodes;
    cycle.n_nodes = count;
    cycle.goal = goal_of(cluster, info->pod->n_requests);
    AUTO(decision) decision = sched_run(&snapshot, &cycle, NULL);
    snapshot_commit(&snapshot, FOREVER);
    return decision.node;
}

/* Places the pod on one of the first `count` of the feasible nodes. */
static struct node *run_policy(struct simulated_cluster *cluster, struct pod_info *info, size_t job,
                               size_t count)
{
    const struct pod *pod = info->pod;
    struct node *chosen;
    if (is_for_default_scheduler(cluster, job)) {
        chosen = default_scheduler_select(pod, cluster->feasible, count);
    } else if (cluster->policy.uses_fgd) {
        /* The pod accepts only the cards that FGD picks, as if it had named them. */
        chosen = fgd_select(&cluster->fgd, pod, cluster->workload->signatures[job],
                            cluster->feasible, count, &pod->constraints->uuids);
    } else {
        return run_cycle(cluster, info, cluster->feasible, count);
    }
    if (chosen)
        chosen = run_cycle(cluster, info, &chosen, 1);
    strings_done(&pod->constraints->uuids);
    return chosen;
}

/* As in a real cluster, kerf is shown only the nodes that have the processors and the memory. */
static bool place_alone(struct simulated_cluster *cluster, struct pod_info *info, size_t job,
                        const uint32_t *indexes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct node *node = cluster->nodes[indexes[i]];
        cluster->feasible[i] = cluster_has_spare(cluster, indexes[i], info->pod) ? node : NULL;
    }
    return run_policy(cluster, info, job, count);
}

static bool place_gang(struct simulated_cluster *cluster, struct pod_info **members, size_t count)
{
    AUTO(snapshot) snapshot = snapshot_begin(&cluster->ledger);
    struct group_cycle cycle = {.members = members,
                                .n_members = count,
                                .n_needed = count,
                                .goal = goal_of(cluster, true),
                                .now = cluster->now};
    enum decision_type type = sched_run_group(&snapshot, &cycle).type;
    if (type != DECISION_PLACE && type != DECISION_PREEMPT)
        return false;
    snapshot_commit(&snapshot, FOREVER);
    return true;
}

/* A gang has no members above its minimum here, so it goes whole. */
static void evict(struct simulated_cluster *cluster, struct pod_info *victim)
{
    size_t count;
    AUTO_FREE struct pod_info **unit = cluster_list_unit(victim, &count);
    for (size_t i = 0; i < count; i++) {
        struct pod_origin origin = simulated_pod_origin(unit[i]);
        if (origin.n_members) /* those that have ended count towards the minimum */
            origin.n_members = (uint32_t)count;
        *APPEND(cluster->victims, cluster->n_victims) =
            (struct simulated_victim){origin, cards_allocated(unit[i]->allocations), !i};
        cluster_remove_pod(cluster, unit[i]);
    }
}

static void evict_and_bind(struct simulated_cluster *cluster, struct pod_info **unit, size_t count)
{
    struct ledger *ledger = &cluster->ledger;
    for (size_t i = 0; i < count; i++) {
        for (size_t v = 0; v < unit[i]->victims.count; v++) {
            struct pod_info *victim = ledger_pod(ledger, unit[i]->victims.items[v]);
            if (victim)
                evict(cluster, victim);
        }
    }
    for (size_t i = 0; i < count; i++)
        ledger_put_pod(ledger,
                       simulated_pod_bound(cluster->workload, unit[i], cluster->policy.settings));
}

bool cluster_place(struct simulated_cluster *cluster, struct pod_info *info, size_t job,
                   const uint32_t *indexes, size_t count)
{
    assert(!info->allocations && count <= cluster->n_nodes);
    bool is_alone = !pod_awaits_group(info);
    if (is_alone && (info->pod->fault || !place_alone(cluster, info, job, indexes, count)))
        return false;
    size_t n_pods;
    AUTO_FREE struct pod_info **unit = cluster_list_unit(info, &n_pods);
    if (!is_alone && !place_gang(cluster, unit, n_pods))
        return false;
    if (workload_has_team_rules(cluster->workload))
        evict_and_bind(cluster, unit, n_pods);
    for (size_t i = 0; i < n_pods; i++) {
        const struct node *node = unit[i]->allocations->node;
        cluster->spare[cluster_index_of(cluster, node)] = node_spare(node);
    }
    return true;
}

double cards_allocated(const struct allocation *allocation)
{
    const struct devices *cards = node_cards(allocation->node);
    double cards_worth = 0;
    for (size_t i = 0; i < cards->count; i++)
        cards_worth += (double)allocation_amounts(allocation, cards->items[i].uuid).memory /
                       (double)max64(cards->items[i].memory, 1);
    return cards_worth;
}

static void write_card_indexes(struct buf *out, const struct allocation *allocation)
{
    const struct devices *cards = node_cards(allocation->node);
    const char *separator = "";
    for (size_t i = 0; i < cards->count; i++) {
        if (allocation_amounts(allocation, cards->items[i].uuid).slots) {
            buf_printf(out, "%s%d", separator, cards->items[i].index);
            separator = "|";
        }
    }
}

void write_pod_name(struct buf *out, const char *name, uint32_t copy)
{
    AUTO(buf) unique = {0};
    buf_printf(&unique, "%s", name);
    if (copy)
        buf_printf(&unique, "#%u", copy);
    csv_add_cell(out, unique.data);
}

void write_place(struct buf *out, const struct allocation *allocation)
{
    if (!allocation) {
        buf_printf(out, ",,");
        return;
    }
    buf_add(out, ",", 1);
    csv_add_cell(out, allocation->node->name);
    buf_add(out, ",", 1);
    write_card_indexes(out, allocation);
}

void write_placement(struct buf *out, const char *name, uint32_t copy,
                     const struct allocation *allocation)
{
    write_pod_name(out, name, copy);
    write_place(out, allocation);
}
