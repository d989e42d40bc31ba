#include "sched/reserve_group.h"

#include "sched/eligible.h"
#include "sched/select.h"

enum { MOST_TRIALS = 20000 }; /* of one member on one node */

/* A node, and what the members that go there need of it. */
struct draining_node {
    struct node *node;
    double busy; /* pods for each card */
    struct pod_info *holder;
    struct strings cards;
    struct cpu_memory wanted;
    size_t n_awaited;
};

struct drain_plan {
    const struct reserve_round *round;
    const json_t *specs;
    struct snapshot snapshot;
    struct draining_node *nodes; /* the least busy first */
    size_t n_nodes, n_trials;
};

static int least_busy_first(const void *left, const void *right)
{
    const struct draining_node *a = left, *b = right;
    if (a->busy != b->busy)
        return (a->busy > b->busy) - (a->busy < b->busy);
    return compare64(a->node->number, b->node->number);
}

static void list_nodes(struct drain_plan *plan, const struct pod_info *member)
{
    for (struct node *node = plan->round->ledger->nodes; node; node = node->hh.next) {
        if (!node->exists || reservation_against(node, member))
            continue;
        double busy =
            (double)node->device_ids_used / (double)max64(1, (int64_t)node_cards(node)->count);
        *APPEND(plan->nodes, plan->n_nodes) = (struct draining_node){node, .busy = busy};
    }
    if (plan->nodes)
        qsort(plan->nodes, plan->n_nodes, sizeof *plan->nodes, least_busy_first);
}

static void drain_plan_done(struct drain_plan *plan)
{
    snapshot_abort(&plan->snapshot);
    for (size_t i = 0; i < plan->n_nodes; i++)
        strings_done(&plan->nodes[i].cards);
    free(plan->nodes);
}

static bool will_leave(const struct allocation *allocation, const struct pod_info *member)
{
    return !allocation->is_removed && !pod_stays(allocation->info->pod) &&
           !allocation->info->pod->is_placeholder && !pods_are_grouped(allocation->info, member);
}

/* The next pod to wait for: one on the card that has the fewest, or one with CPU or memory. */
static struct allocation *next_to_leave(const struct cycle *cycle, const struct node *node,
                                        bool lacks_devices)
{
    struct allocation *best = NULL;
    int64_t fewest = INT64_MAX;
    for (struct allocation *each = node->allocations; each; each = each->next) {
        const struct pod *pod = each->info->pod;
        if (!will_leave(each, cycle->info))
            continue;
        if (!lacks_devices && (pod->cpu_memory.cpu || pod->cpu_memory.memory))
            best = each;
        const struct device_allocations *devices = allocation_devices(each);
        for (size_t i = 0; lacks_devices && i < devices->count; i++) {
            const struct device *card = devices_find(node_cards(node), devices->items[i].uuid);
            if (card && card->used.slots < fewest) {
                fewest = card->used.slots;
                best = each;
            }
        }
    }
    return best;
}

/* Takes pods off the node until the member fits. If that is no use, it puts them back. */
static bool drain_for(struct drain_plan *plan, const struct cycle *cycle, struct node *node,
                      bool may_drain)
{
    size_t n_before = plan->snapshot.n_removed;
    for (;;) {
        bool lacks_devices = !pod_would_fit(cycle, node);
        if (!lacks_devices && cpu_memory_holds(node_spare(node), cycle->pod->cpu_memory))
            return true;
        if (!may_drain || (lacks_devices && !pod_has_shares(cycle->pod)))
            break;
        struct allocation *next = next_to_leave(cycle, node, lacks_devices);
        if (!next)
            break;
        snapshot_remove(&plan->snapshot, next);
        plan->n_trials++;
    }
    snapshot_restore_last(&plan->snapshot, plan->snapshot.n_removed - n_before);
    return false;
}

static const json_t *spec_of(const struct drain_plan *plan, const struct pod_info *member)
{
    return json_at(plan->specs, member->pod->uid);
}

static bool try_node(struct drain_plan *plan, const struct cycle *cycle, struct draining_node *at,
                     bool may_drain)
{
    const json_t *spec = spec_of(plan, cycle->info);
    size_t n_before = plan->snapshot.n_removed;
    plan->n_trials++;
    if (!drain_for(plan, cycle, at->node, may_drain))
        return false;
    AUTO(device_allocations) devices = {0};
    struct unschedulable_reason why;
    if ((spec && !pod_spec_allows_node(spec, at->node)) ||
        !fit_pod(cycle, at->node, &devices, &why)) {
        snapshot_restore_last(&plan->snapshot, plan->snapshot.n_removed - n_before);
        return false;
    }
    for (size_t i = 0; pod_has_shares(cycle->pod) && i < devices.count; i++)
        if (!strings_has(&at->cards, devices.items[i].uuid))
            strings_add(&at->cards, devices.items[i].uuid);
    if (!at->holder)
        at->holder = cycle->info;
    at->wanted = cpu_memory_sum(at->wanted, cycle->pod->cpu_memory);
    at->n_awaited += plan->snapshot.n_removed - n_before;
    snapshot_add(&plan->snapshot, cycle->info, at->node, &devices);
    return true;
}

/* Goes through the nodes twice: for free room, and then for room that will be freed. */
static bool place_members(struct drain_plan *plan, const struct group_cycle *group)
{
    size_t n_placed = 0, at = 0;
    for (size_t i = 0; i < group->n_members && n_placed < group->n_needed; i++) {
        struct pod_info *member = group->members[i];
        const struct pod_info *last = group->members[max64((int64_t)i - 1, 0)];
        bool has_same_spec = !plan->specs || json_equal(spec_of(plan, member), spec_of(plan, last));
        if (!has_same_spec || !members_are_alike(member, last))
            at = 0;
        struct cycle cycle = cycle_begin(plan->round->ledger, member, plan->round->now);
        while (at < 2 * plan->n_nodes && plan->n_trials < MOST_TRIALS &&
               !try_node(plan, &cycle, &plan->nodes[at % plan->n_nodes], at >= plan->n_nodes))
            at++;
        n_placed += member->allocations != NULL;
    }
    return n_placed == group->n_needed;
}

/* A taint would keep off a member that the webhook has not seen. */
static bool all_tolerate(const struct drain_plan *plan, const struct group_cycle *group)
{
    for (size_t i = 0; plan->specs && i < group->n_members; i++) {
        AUTO_JSON *missing = tolerations_with_held_room(spec_of(plan, group->members[i]));
        if (missing)
            return false;
    }
    return true;
}

bool reserve_for_group(const struct reserve_round *round, const struct group_cycle *group,
                       const json_t *specs)
{
    group_unreserve(round->ledger, group->members[0]->group);
    group_sort(group->members, group->n_members);
    AUTO(drain_plan) plan = {round, specs, .snapshot = snapshot_begin(round->ledger)};
    list_nodes(&plan, group->members[0]);
    if (!place_members(&plan, group) || !plan.snapshot.n_removed)
        return false;
    snapshot_abort(&plan.snapshot);
    bool may_taint = all_tolerate(&plan, group);
    for (struct draining_node *at = plan.nodes; at < plan.nodes + plan.n_nodes; at++) {
        if (!at->cards.count && !at->n_awaited)
            continue;
        struct reservation *reservation =
            ledger_reserve(round->ledger, at->holder, at->node, &at->cards, round->wall_now);
        reservation->for_others = cpu_memory_less(at->wanted, at->holder->pod->cpu_memory);
        reservation->needs_taint = may_taint && !cpu_memory_holds(node_spare(at->node), at->wanted);
    }
    return true;
}

void group_unreserve(struct ledger *ledger, const struct pod_group *group)
{
    for (size_t i = 0; i < group->n_members; i++)
        ledger_unreserve(ledger, group->members[i]->reservation);
}

static size_t count_awaited(const struct reservation *reservation)
{
    size_t count = 0;
    const struct node *node = reservation->node;
    for (const struct allocation *each = node->allocations; each; each = each->next)
        count +=
            will_leave(each, reservation->holder) && allocation_drains(each, &reservation->cards);
    struct cpu_memory wanted =
        cpu_memory_sum(reservation->holder->pod->cpu_memory, reservation->for_others);
    if (!count && !cpu_memory_holds(node_spare(node), wanted))
        return 1;
    return count;
}

struct group_reservations group_count_reservations(const struct pod_group *group)
{
    struct group_reservations counts = {0};
    for (size_t i = 0; i < group->n_members; i++) {
        if (!group->members[i]->reservation)
            continue;
        counts.n_nodes++;
        counts.n_awaited += count_awaited(group->members[i]->reservation);
    }
    return counts;
}
