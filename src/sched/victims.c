#include "sched/victims.h"

#include "core/pdb.h"
#include "core/pod_group.h"
#include "sched/plugin.h"

enum { NO_ALLOWANCE = -1 };

static bool outranks(const struct cycle *cycle, const struct pod_info *victim)
{
    const struct pod *pod = cycle->pod;
    if (pod->may_preempt &&
        (cycle->victim_rules.ignores_priority || victim->pod->priority < pod->priority))
        return true;
    /* What earlier members have made room with serves the whole group. */
    if (victim->n_wanting && victim->wanted_by == cycle->info->group)
        return true;
    for_each_plugin (may_evict)
        if (victim->pod->allocated.revocable && plugin->may_evict(pod, victim->pod))
            return true;
    return false;
}

static bool rank_by_rules(const struct cycle *cycle, const struct pod_info *victim,
                          struct victim_rank *ret)
{
    const struct pod *pod = victim->pod;
    *ret = (struct victim_rank){importance_of(pod->priority, pod->allocated.revocable), 0};
    return !cycle->victim_rules.rank || cycle->victim_rules.rank(cycle, victim, ret);
}

/* A group may yet give up, and its victims then stay. So nobody else may count on their going. */
static bool is_undecided(const struct cycle *cycle, const struct pod_info *victim)
{
    return victim->n_wanting && victim->wanted_by != cycle->info->group && !victim->evicted &&
           !victim->pod->leaving;
}

static bool is_needed_by_pod(const struct cycle *cycle, const struct pod_info *victim)
{
    return cycle->pod->rules && cycle->pod->rules->depends_on(cycle->pod, victim);
}

bool victim_rank(const struct cycle *cycle, const struct pod_info *victim, struct victim_rank *ret)
{
    return !victim->pod->is_claim && !is_needed_by_pod(cycle, victim) &&
           !is_undecided(cycle, victim) &&
           (!pods_are_grouped(cycle->info, victim) || pod_goes_anyway(victim)) &&
           outranks(cycle, victim) && rank_by_rules(cycle, victim, ret);
}

static bool rules_let_go(const struct cycle *cycle, struct pod_info *const *pods, size_t count)
{
    return !cycle->victim_rules.may_take || cycle->victim_rules.may_take(cycle, pods, count);
}

static int find_allowance(const struct victim_set *set, const void *of)
{
    for (size_t i = 0; i < set->n_allowances; i++)
        if (set->allowances[i].of == of)
            return (int)i;
    return NO_ALLOWANCE;
}

static int add_allowance(struct victim_set *set, const void *of, int64_t left)
{
    *APPEND(set->allowances, set->n_allowances) = (struct allowance){of, left, false};
    return (int)set->n_allowances - 1;
}

/* False if the pod's budget is spent or it is under two: the Eviction API refuses those. */
static bool find_pdb(struct victim_set *set, const struct pod *pod, int *ret)
{
    const struct ledger *ledger = set->cycle->ledger;
    for (const struct pdb *pdb = ledger_pdbs(ledger, pod->namespace); pdb; pdb = pdb->next) {
        if (!selector_matches(&pdb->selector, pod->labels))
            continue;
        int64_t left = pdb_left(ledger, pod->namespace, pdb);
        if (*ret != NO_ALLOWANCE || left <= 0)
            return false;
        *ret = find_allowance(set, pdb);
        if (*ret == NO_ALLOWANCE)
            *ret = add_allowance(set, pdb, left);
    }
    return true;
}

/* Adds a pod to a candidate that is being made, unless it must stay. */
static bool add_pod(struct victim_set *set, struct candidate_victim *candidate,
                    struct pod_info *info)
{
    struct victim_rank rank;
    int pdb = NO_ALLOWANCE;
    if (!victim_rank(set->cycle, info, &rank))
        return false;
    bool needs_consent = !pod_goes_anyway(info) && !set->cycle->victim_rules.ignores_pdbs;
    if (needs_consent && info->eviction_backoff_until > set->cycle->now) {
        set->is_unsettled = true;
        return false;
    }
    if (needs_consent && !find_pdb(set, info->pod, &pdb))
        return false;
    *APPEND(set->pods, set->n_pods) = info;
    *APPEND(set->pdbs, set->n_pdbs) = pdb;
    candidate->count++;
    if (!pod_goes_anyway(info))
        candidate->harm =
            harm_sum(candidate->harm, (struct harm){rank.importance, 1, rank.seniority});
    return true;
}

static struct candidate_victim new_candidate(const struct victim_set *set, int surplus)
{
    return (struct candidate_victim){.harm = NO_HARM, .first = set->n_pods, .surplus = surplus};
}

static bool is_listed(const struct victim_set *set, size_t first, const struct pod_info *info)
{
    for (size_t i = first; i < set->n_pods; i++)
        if (set->pods[i] == info)
            return true;
    return false;
}

/*
 * Devices that pods share are free only once all of those have gone. False if one must stay, or if
 * it would be part of another candidate too.
 */
static bool add_sharers(struct victim_set *set, struct candidate_victim *candidate)
{
    for (size_t p = 0, n_holders = candidate->count; p < n_holders; p++) {
        const struct pod_info *holder = set->pods[candidate->first + p];
        size_t count = 0;
        AUTO_FREE struct pod_info **sharers = NULL;
        if (holder->pod->rules)
            sharers = holder->pod->rules->list_sharers(holder, NULL, &count);
        set->is_unsettled |= count > 0;
        for (size_t i = 0; i < count; i++) {
            struct pod_info *sharer = sharers[i];
            if (is_listed(set, candidate->first, sharer) || sharer->allocations->is_removed)
                continue;
            if (sharer->pod->allocated.count || (sharer->group && !pod_goes_anyway(sharer)) ||
                is_listed(set, 0, sharer) || !add_pod(set, candidate, sharer))
                return false;
        }
    }
    return true;
}

/* Keeps a candidate that is being made, if it `may_go` with all who share its devices. */
static bool end_candidate(struct victim_set *set, struct candidate_victim *candidate, bool may_go)
{
    may_go = may_go && add_sharers(set, candidate);
    if (may_go)
        *APPEND(set->candidates, set->n_candidates) = *candidate;
    else
        set->n_pods = set->n_pdbs = candidate->first;
    return may_go;
}

static void add_alone(struct victim_set *set, struct pod_info *info, int surplus)
{
    struct candidate_victim candidate = new_candidate(set, surplus);
    end_candidate(set, &candidate, add_pod(set, &candidate, info));
}

/* Makes one candidate of the bound members of this pod's group. False if one of them must stay. */
/*
 * One that another pod has chosen counts too, until it is told to go: that pod may yet find other
 * room, and the rest of the group would then stay behind.
 */
static bool must_go_along(const struct cycle *cycle, const struct pod_info *member)
{
    bool is_own_groups_victim = member->n_wanting && member->wanted_by == cycle->info->group;
    return member->pod->node && !member->pod->leaving && !member->evicted &&
           !member->allocations->is_removed && !is_own_groups_victim;
}

static bool add_group(struct victim_set *set, struct pod_info *info)
{
    const struct pod_group *group = info->group;
    struct candidate_victim candidate = new_candidate(set, NO_ALLOWANCE);
    bool may_go = add_pod(set, &candidate, info);
    for (size_t i = 0; may_go && i < group->n_members; i++)
        if (group->members[i] != info && must_go_along(set->cycle, group->members[i]))
            may_go = add_pod(set, &candidate, group->members[i]);
    set->steps += (int64_t)candidate.count / 8;
    return end_candidate(set, &candidate, may_go);
}

static int64_t group_surplus(const struct pod_group *group)
{
    return (int64_t)group_count_staying(group) - (int64_t)group->n_needed;
}

static int64_t count_members_on(const struct node *node, const struct pod_group *group)
{
    int64_t count = 0;
    for (const struct allocation *each = node->allocations; each; each = each->next)
        count += each->info->group == group && member_is_staying(each->info);
    return count;
}

/* It would stay behind alone if its Binding landed after the others had been evicted. */
static bool is_being_bound(const struct pod_info *member)
{
    return !member->pod->node && member->allocations && !member->victims.count;
}

static void add_member(struct victim_set *set, struct pod_info *info)
{
    struct victim_rank rank;
    if (!victim_rank(set->cycle, info, &rank))
        return;
    bool is_in_doubt = info->group->is_starting;
    for (size_t i = 0; i < info->group->n_members && !is_in_doubt; i++)
        is_in_doubt = is_undecided(set->cycle, info->group->members[i]) ||
                      is_being_bound(info->group->members[i]);
    set->is_unsettled |= is_in_doubt;
    if (is_in_doubt)
        return;
    int at = find_allowance(set, info->group);
    if (at == NO_ALLOWANCE) {
        at = add_allowance(set, info->group, group_surplus(info->group));
        bool may_break = count_members_on(set->node, info->group) > set->allowances[at].left;
        bool is_whole = may_break && set->takes_groups && add_group(set, info);
        set->allowances[at].is_whole = is_whole;
        set->spares_groups |= may_break && !set->takes_groups;
        set->is_unsettled |= may_break;
    }
    if (set->allowances[at].is_whole)
        return;
    if (pod_goes_anyway(info) && set->allowances[at].left >= 0) /* its group has spared it */
        add_alone(set, info, NO_ALLOWANCE);
    else if (set->allowances[at].left > 0)
        add_alone(set, info, at);
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate_victim *a = left, *b = right;
    int order = harm_compare(a->harm, b->harm);
    if (!order)
        order = compare64(b->memory, a->memory);
    if (!order)
        order = strcmp(a->pods[0]->pod->uid, b->pods[0]->pod->uid);
    return order;
}

/* On a node whose cards are only counted, a pod has cards that no allocation names. */
static bool has_devices(const struct victim_set *set, const struct pod *pod)
{
    return pod->allocated.count ||
           (set->node->resources.counted && pod_has_shares(set->cycle->pod) && pod->device_ids);
}

static int64_t memory_of(const struct pod_info *info)
{
    if (pod_wants_devices_on_demand(info->pod))
        return allocation_amounts(info->allocations, NULL).memory;
    return info->shares.memory;
}

void victims_find(struct victim_set *set)
{
    set->snapshot = snapshot_begin(set->cycle->ledger);
    for (struct allocation *each = set->node->allocations; each; each = each->next) {
        struct pod_info *info = each->info;
        set->steps++;
        if (!info->pod->node || !has_devices(set, info->pod) || each->is_removed)
            continue;
        set->is_unsettled |= is_undecided(set->cycle, info);
        if (info->group && must_go_along(set->cycle, info))
            add_member(set, info);
        else
            add_alone(set, info, NO_ALLOWANCE);
    }
    for (size_t i = 0; i < set->n_candidates; i++) {
        set->candidates[i].pods = &set->pods[set->candidates[i].first];
        set->candidates[i].memory = memory_of(set->candidates[i].pods[0]);
    }
    if (set->n_candidates)
        qsort(set->candidates, set->n_candidates, sizeof *set->candidates, compare_candidates);
}

void victim_set_done(struct victim_set *set)
{
    snapshot_abort(&set->snapshot);
    free(set->candidates);
    free(set->pods);
    free(set->pdbs);
    free(set->allowances);
}

/* Returns false if that overdraws it. */
static bool change_allowance(struct victim_set *set, int at, int by)
{
    if (at == NO_ALLOWANCE)
        return true;
    set->allowances[at].left += by;
    return set->allowances[at].left >= 0;
}

static bool change_allowances(struct victim_set *set, const struct candidate_victim *candidate,
                              int by)
{
    bool is_covered = change_allowance(set, candidate->surplus, by);
    for (size_t i = 0; i < candidate->count; i++)
        is_covered &= change_allowance(set, set->pdbs[candidate->first + i], by);
    return is_covered;
}

void victim_set_taken(struct victim_set *set, struct candidate_victim *candidate, bool is_taken)
{
    candidate->is_taken = is_taken;
    change_allowances(set, candidate, is_taken ? -1 : 1);
    set->steps += (int64_t)candidate->count;
    /* The snapshot finds the last that it removed soonest. */
    for (size_t i = 0; i < candidate->count; i++) {
        if (is_taken)
            snapshot_remove(&set->snapshot, candidate->pods[i]->allocations);
        else
            snapshot_restore(&set->snapshot,
                             candidate->pods[candidate->count - 1 - i]->allocations);
    }
}

bool victim_take(struct victim_set *set, struct candidate_victim *candidate)
{
    bool may_go = change_allowances(set, candidate, -1);
    change_allowances(set, candidate, 1);
    if (may_go && candidate->harm.n_evictions)
        may_go = rules_let_go(set->cycle, candidate->pods, candidate->count);
    if (may_go)
        victim_set_taken(set, candidate, true);
    set->met_limit |= !may_go;
    return may_go;
}

bool victim_is_on(const struct victim_set *set, const struct candidate_victim *candidate,
                  const struct device *device)
{
    for (size_t i = 0; i < candidate->count; i++) {
        const struct allocation *allocation = candidate->pods[i]->allocations;
        if (allocation->node == set->node && allocation_amounts(allocation, device->uuid).slots)
            return true;
    }
    return false;
}

static bool adopt_group(struct snapshot *snapshot, const struct cycle *cycle, struct pod_info *info,
                        struct strings *uids)
{
    AUTO(victim_set) set = {cycle, info->allocations->node, .takes_groups = true};
    if (!add_group(&set, info) || !change_allowances(&set, set.candidates, -1) ||
        !rules_let_go(cycle, set.pods, set.n_pods))
        return false;
    for (size_t i = 0; i < set.n_pods; i++) {
        snapshot_remove(snapshot, set.pods[i]->allocations);
        if (!strings_has(uids, set.pods[i]->pod->uid))
            strings_add(uids, set.pods[i]->pod->uid);
    }
    return true;
}

static bool has_sharer_outside(const struct pod_info *info, const struct strings *uids)
{
    size_t count = 0;
    AUTO_FREE struct pod_info **sharers = NULL;
    if (info->pod->rules)
        sharers = info->pod->rules->list_sharers(info, NULL, &count);
    for (size_t i = 0; i < count; i++)
        if (!strings_has(uids, sharers[i]->pod->uid))
            return true;
    return false;
}

/* kube-scheduler has seen to its priority, and takes a disruption budget for a mere preference. */
static bool adopt_alone(struct snapshot *snapshot, const struct cycle *cycle, struct pod_info *info,
                        const struct strings *uids)
{
    struct victim_rank rank;
    if (is_needed_by_pod(cycle, info))
        return false;
    if (!pod_goes_anyway(info) &&
        (pods_are_grouped(cycle->info, info) || !rank_by_rules(cycle, info, &rank) ||
         !rules_let_go(cycle, &info, 1)))
        return false;
    if (info->pod->node && !has_sharer_outside(info, uids)) /* else its devices stay in use */
        snapshot_remove(snapshot, info->allocations);
    return true;
}

bool victims_adopt(struct snapshot *snapshot, const struct cycle *cycle, struct strings *uids,
                   bool *ret_takes_group)
{
    *ret_takes_group = false;
    for (size_t i = 0, count = uids->count; i < count; i++) {
        struct pod_info *info = ledger_pod(cycle->ledger, uids->items[i]);
        if (!info || !pod_counted_allocation(info))
            continue;
        if (is_undecided(cycle, info) || (info->group && info->group->is_starting))
            return false;
        bool breaks_group = info->group && member_is_staying(info) &&
                            group_count_staying(info->group) > 1 && group_surplus(info->group) < 1;
        *ret_takes_group |= breaks_group;
        if (breaks_group ? !adopt_group(snapshot, cycle, info, uids)
                         : !adopt_alone(snapshot, cycle, info, uids))
            return false;
    }
    return true;
}
