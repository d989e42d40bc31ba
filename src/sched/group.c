#include "sched/group.h"

#include "sched/equivalence.h"
#include "sched/explain.h"
#include "sched/plugin.h"

/* How members that want devices made are treated. The ways are tried in this order. */
enum making {
    MAKE_WHAT_IS_MISSING,
    MAKE_ALL,  /* a device that one member would take can be in the way of another's */
    MAKE_NONE, /* they may evict */
};

struct group_attempt {
    struct snapshot *snapshot;
    const struct group_cycle *group;
    enum making making;
    struct node **nodes;
    struct pod_info **left; /* the members that a provisioner might serve */
    size_t n_left;
    bool has_victims;
    struct group_decision decision;
};

static uint64_t requests_key(const struct pod_info *info)
{
    return cycle_equivalence_key(
        &(struct cycle){.info = (struct pod_info *)info, .pod = info->pod});
}

bool members_are_alike(const struct pod_info *a, const struct pod_info *b)
{
    return a->pod->cpu_memory.cpu == b->pod->cpu_memory.cpu &&
           a->pod->cpu_memory.memory == b->pod->cpu_memory.memory &&
           requests_key(a) == requests_key(b);
}

static bool have_same_nodes(const struct pod_info *a, const struct pod_info *b)
{
    return a->n_allowed_words == b->n_allowed_words &&
           (!a->allowed ||
            !memcmp(a->allowed, b->allowed, a->n_allowed_words * sizeof *a->allowed));
}

/* A number that orders pods by their devices: by how many, and then by how large. */
static int64_t size_of(const struct pod *pod)
{
    int64_t size = 0;
    for (size_t i = 0; i < pod->n_requests; i++) {
        const struct request *request = &pod->requests[i];
        size += request->count * ((INT64_C(1) << 32) + request_memory(request, MAX_MEMORY));
    }
    return size;
}

static int largest_first(const void *left, const void *right)
{
    const struct pod *a = (*(struct pod_info *const *)left)->pod;
    const struct pod *b = (*(struct pod_info *const *)right)->pod;
    int order = compare64(size_of(b), size_of(a));
    if (!order)
        order = compare64(b->cpu_memory.cpu, a->cpu_memory.cpu);
    if (!order)
        order = compare64(b->cpu_memory.memory, a->cpu_memory.memory);
    if (!order)
        order = strverscmp(a->name, b->name);
    return order;
}

void group_sort(struct pod_info **members, size_t count)
{
    if (count)
        qsort(members, count, sizeof(struct pod_info *), largest_first);
}

/* Gives the cycle its nodes, which are stored in `nodes`. */
static void list_nodes(struct cycle *cycle, struct node **nodes)
{
    cycle->nodes = nodes;
    for (struct node *node = cycle->ledger->nodes; node; node = node->hh.next)
        if (node->exists && (!cycle->info->allowed || pod_may_run_on(cycle->info, node)) &&
            cpu_memory_holds(node_spare(node), cycle->pod->cpu_memory))
            nodes[cycle->n_nodes++] = node;
}

/* False if the pod is kept off all nodes whatever their devices, as by a limit on its team. */
static bool has_open_node(const struct cycle *cycle)
{
    struct unschedulable_reason why;
    for (size_t i = 0; i < cycle->n_nodes; i++)
        if (!node_is_filtered(cycle, cycle->nodes[i], &why))
            return true;
    return false;
}

static enum decision_type run_member(struct group_attempt *attempt, size_t index)
{
    const struct group_cycle *group = attempt->group;
    struct pod_info *info = group->members[index];
    size_t n_after = group->n_members - index - 1;
    size_t n_rest = (size_t)min64((int64_t)n_after,
                                  (int64_t)(group->n_needed - attempt->decision.n_fitting - 1));
    struct cycle cycle = cycle_begin_member(attempt->snapshot->ledger, info,
                                            &group->members[index + 1], n_rest, group->now);
    list_nodes(&cycle, attempt->nodes);
    cycle.goal = group->goal;
    enum decision_type type = DECISION_PROVISION;
    if (attempt->making != MAKE_ALL || !pod_wants_devices_on_demand(info->pod)) {
        AUTO(decision) decision = sched_run(attempt->snapshot, &cycle, NULL);
        type = decision.type;
    }
    if (type == DECISION_PROVISION && !(info->allowed && has_open_node(&cycle)))
        return DECISION_UNSCHEDULABLE;
    return type;
}

static void run_members(struct group_attempt *attempt)
{
    const struct group_cycle *group = attempt->group;
    struct group_decision *decision = &attempt->decision;
    enum decision_type type = DECISION_PLACE;
    for (size_t i = 0; i < group->n_members; i++)
        group->members[i]->no_provisioner = attempt->making == MAKE_NONE;
    for (size_t i = 0; i < group->n_members && decision->n_fitting < group->n_needed; i++) {
        struct pod_info *info = group->members[i];
        bool last_fitted = type == DECISION_PLACE || type == DECISION_PREEMPT;
        if (last_fitted || !members_are_alike(info, group->members[i - 1]) ||
            !have_same_nodes(info, group->members[i - 1]))
            type = run_member(attempt, i);
        attempt->has_victims |= type == DECISION_PREEMPT;
        if (type == DECISION_PROVISION)
            attempt->left[attempt->n_left++] = info;
        if (info->allocations)
            decision->n_fitting++;
    }
    for (size_t i = 0; i < group->n_members; i++)
        group->members[i]->no_provisioner = false;
}

/* Sets to NULL the members in `left` that would be served, and returns their number. */
static size_t count_provisioned(const struct group_attempt *attempt)
{
    sched_plan_batch(attempt->snapshot->ledger, attempt->left, attempt->n_left,
                     attempt->group->now);
    size_t count = 0;
    for (size_t i = 0; i < attempt->n_left; i++)
        count += !attempt->left[i];
    return count;
}

static struct group_decision run_attempt(struct snapshot *snapshot, const struct group_cycle *group,
                                         enum making making)
{
    AUTO_FREE struct node **nodes =
        xcalloc(HASH_COUNT(snapshot->ledger->nodes), sizeof(struct node *));
    AUTO_FREE struct pod_info **left = xcalloc(group->n_members, sizeof(struct pod_info *));
    struct group_attempt attempt = {snapshot, group, making, nodes, .left = left};
    run_members(&attempt);
    struct group_decision decision = attempt.decision;
    if (decision.n_fitting == group->n_needed) {
        decision.type = attempt.has_victims ? DECISION_PREEMPT : DECISION_PLACE;
        return decision;
    }
    for (size_t i = 0; i < group->n_members && !decision.unfit; i++)
        if (!group->members[i]->allocations)
            decision.unfit = group->members[i];
    size_t n_missing = group->n_needed - decision.n_fitting;
    if (attempt.n_left >= n_missing && count_provisioned(&attempt) >= n_missing)
        decision.type = DECISION_PROVISION;
    return decision;
}

static bool wants_devices_on_demand(const struct group_cycle *group)
{
    for (size_t i = 0; i < group->n_members; i++)
        if (pod_wants_devices_on_demand(group->members[i]->pod))
            return true;
    return false;
}

struct group_decision sched_run_group(struct snapshot *snapshot, const struct group_cycle *group)
{
    struct ledger *ledger = snapshot->ledger;
    group_sort(group->members, group->n_members);
    enum making making = group->may_provision ? MAKE_WHAT_IS_MISSING : MAKE_NONE;
    struct group_decision decision = run_attempt(snapshot, group, making);
    while (decision.type == DECISION_UNSCHEDULABLE && making != MAKE_NONE &&
           wants_devices_on_demand(group)) {
        snapshot_abort(snapshot);
        *snapshot = snapshot_begin(ledger);
        decision = run_attempt(snapshot, group, ++making);
    }
    return decision;
}

char *group_explain(struct ledger *ledger, const struct group_cycle *group, struct pod_info *unfit)
{
    AUTO_FREE struct pod_info **rest = xcalloc(group->n_members, sizeof(struct pod_info *));
    size_t n_rest = 0, n_placed = 0;
    for (size_t i = 0; i < group->n_members; i++) {
        n_placed += group->members[i]->allocations != NULL;
        if (!group->members[i]->allocations && group->members[i] != unfit)
            rest[n_rest++] = group->members[i];
    }
    n_rest = (size_t)min64((int64_t)n_rest, (int64_t)(group->n_needed - n_placed - 1));
    AUTO_FREE struct node **nodes = xcalloc(HASH_COUNT(ledger->nodes), sizeof(struct node *));
    struct cycle cycle = cycle_begin_member(ledger, unfit, rest, n_rest, group->now);
    list_nodes(&cycle, nodes);
    if (!cycle.n_nodes)
        return xstrdup("no node that it may use has enough CPU and memory left");
    return explain_unschedulable(&cycle);
}

static bool has_victim_in(const struct ledger *ledger, const struct pod_info *info,
                          const struct pod_group *group)
{
    for (size_t i = 0; i < info->victims.count; i++) {
        const struct pod_info *victim = ledger_pod(ledger, info->victims.items[i]);
        if (victim && victim->group == group)
            return true;
    }
    return false;
}

static void hand_over(struct ledger *ledger, const struct pod_info *from, struct pod_info *victim)
{
    const struct pod_group *own = from->group;
    for (size_t i = 0; i < own->n_members; i++) {
        struct pod_info *heir = own->members[i];
        if (heir == from || !has_victim_in(ledger, heir, victim->group))
            continue;
        if (!strings_has(&heir->victims, victim->pod->uid))
            ledger_add_victim(ledger, heir, victim);
        return;
    }
}

void group_release_member(struct ledger *ledger, struct pod_info *member)
{
    for (size_t i = 0; i < member->victims.count; i++) {
        struct pod_info *victim = ledger_pod(ledger, member->victims.items[i]);
        if (victim && victim->group && !group_count_staying(victim->group))
            hand_over(ledger, member, victim);
    }
    ledger_release(ledger, member, NULL);
}
