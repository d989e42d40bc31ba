/* The ledger's pods, and their allocations. */
#include <assert.h>
#include <utlist.h>

#include "core/hooks.h"
#include "core/ledger_internal.h"
#include "core/reservation.h"

struct pod_info *ledger_pod(const struct ledger *ledger, const char *uid)
{
    struct pod_info *info;
    HASH_FIND_STR(ledger->pod_infos, uid, info);
    return info;
}

void ledger_mark_unschedulable(struct ledger *ledger, struct pod_info *info,
                               struct node *const *nodes, size_t n_nodes)
{
    pod_state_apply(&info->state, POD_FOUND_NO_NODE);
    info->tried_at = ledger->generation;
    if (!ledger->has_unschedulable || info->pod->priority > ledger->most_urgent)
        ledger->most_urgent = info->pod->priority;
    ledger->has_unschedulable = true;
    info->n_allowed_words = ledger->nodes_made / 64 + 1;
    free(info->allowed);
    info->allowed = xcalloc(info->n_allowed_words, sizeof *info->allowed);
    for (size_t i = 0; i < n_nodes; i++)
        if (nodes[i])
            info->allowed[nodes[i]->number / 64] |= UINT64_C(1) << nodes[i]->number % 64;
}

/* Call it when pod_goes_anyway() may have changed. */
static void note_fate(struct ledger *ledger, struct pod_info *info)
{
    if (!info->allocations)
        return;
    ledger_recount(ledger, info->allocations->node);
    ledger_update_shares(ledger, info);
}

void ledger_set_evicted(struct ledger *ledger, struct pod_info *info, bool evicted)
{
    info->evicted = evicted;
    note_fate(ledger, info);
}

static void set_preemptors(struct ledger *ledger, struct pod_info *victim, int32_t count)
{
    if (count && !victim->n_preemptors)
        DL_APPEND2(ledger->chosen, victim, prev_chosen, next_chosen);
    if (!count && victim->n_preemptors)
        DL_DELETE2(ledger->chosen, victim, prev_chosen, next_chosen);
    if (count != victim->n_preemptors)
        ledger->victim_changes++;
    /* Its disruption budget may allow another victim now. */
    if (!count && victim->n_preemptors && ledger->pdbs)
        ledger->pdb_changes++;
    victim->n_preemptors = count;
}

/* Counts one more preemptor for the victim, or with a `sign` of -1 one less. */
static void count_for_victim(struct ledger *ledger, const struct pod_info *info,
                             struct pod_info *victim, int sign)
{
    if (info->evicts_with_group)
        victim->n_wanting = (int32_t)max64(victim->n_wanting + sign, 0);
    if (info->evicts_with_group && sign > 0)
        victim->wanted_by = info->group;
    set_preemptors(ledger, victim, (int32_t)max64(victim->n_preemptors + sign, 0));
    note_fate(ledger, victim);
}

static void count_preemptor(struct ledger *ledger, const struct pod_info *info, int sign)
{
    for (size_t i = 0; i < info->victims.count; i++) {
        struct pod_info *victim = ledger_pod(ledger, info->victims.items[i]);
        if (victim)
            count_for_victim(ledger, info, victim, sign);
    }
}

void ledger_add_victim(struct ledger *ledger, struct pod_info *info, struct pod_info *victim)
{
    strings_add(&info->victims, victim->pod->uid);
    count_for_victim(ledger, info, victim, 1);
}

void ledger_set_victims(struct ledger *ledger, struct pod_info *info, struct strings *victims)
{
    count_preemptor(ledger, info, -1);
    strings_done(&info->victims);
    info->evicts_by = NULL;
    info->evicts_by_force = false;
    if (!victims)
        return;
    info->victims = *victims;
    info->evicts_with_group = pod_awaits_group(info);
    *victims = (struct strings){0};
    count_preemptor(ledger, info, 1);
}

struct allocation *pod_allocation_on(const struct pod_info *info, const struct node *node)
{
    struct allocation *allocation = info->allocations;
    while (allocation && allocation->node != node)
        allocation = allocation->sibling;
    return allocation;
}

static struct allocation *add_allocation(struct pod_info *info, struct node *node)
{
    struct allocation *allocation = NEW(allocation);
    *allocation = (struct allocation){.info = info, .node = node, .sibling = info->allocations};
    info->allocations = allocation;
    DL_APPEND(node->allocations, allocation);
    return allocation;
}

bool victims_remain(const struct ledger *ledger, const struct pod_info *info)
{
    for (size_t i = 0; i < info->victims.count; i++)
        if (ledger_pod(ledger, info->victims.items[i]))
            return true;
    return false;
}

void ledger_update_shares(struct ledger *ledger, struct pod_info *info)
{
    const struct allocation *allocation = pod_counted_allocation(info);
    struct device_amounts was = info->shares;
    info->shares = (struct device_amounts){0};
    if (allocation && pod_has_shares(info->pod))
        info->shares = allocation_amounts(allocation, NULL);
    for_each_ledger_hook (allocation_changed)
        hooks->allocation_changed(ledger, info, was);
}

/* `link` is the pod's pointer to the allocation. */
static void unlink_allocation(struct ledger *ledger, struct allocation **link)
{
    struct allocation *allocation = *link;
    assert(!allocation->is_removed);
    *link = allocation->sibling;
    DL_DELETE(allocation->node->allocations, allocation);
    ledger_recount(ledger, allocation->node);
    device_allocations_done(&allocation->assumed);
    free(allocation);
}

static void note_allocations_dropped(struct ledger *ledger, struct pod_info *info)
{
    ledger_update_shares(ledger, info);
    if (!info->allocations || info->pod->node)
        ledger_set_victims(ledger, info, NULL);
}

void ledger_drop_allocation(struct ledger *ledger, struct allocation *allocation)
{
    struct pod_info *info = allocation->info;
    struct allocation **link = &info->allocations;
    while (*link != allocation)
        link = &(*link)->sibling;
    unlink_allocation(ledger, link);
    note_allocations_dropped(ledger, info);
}

/* Drops the pod's allocations that expire by `by`, but for `keep`. */
static void drop_allocations(struct ledger *ledger, struct pod_info *info,
                             const struct allocation *keep, int64_t by)
{
    struct allocation **link = &info->allocations;
    while (*link) {
        if (*link == keep || (*link)->expires > by)
            link = &(*link)->sibling;
        else
            unlink_allocation(ledger, link);
    }
    note_allocations_dropped(ledger, info);
}

void ledger_release(struct ledger *ledger, struct pod_info *info, const struct allocation *keep)
{
    drop_allocations(ledger, info, keep, FOREVER);
}

struct allocation *ledger_assume(struct ledger *ledger, struct pod_info *info, struct node *node,
                                 struct device_allocations *devices, int64_t expires)
{
    assert(!info->pod->node);
    struct allocation *allocation = add_allocation(info, node);
    allocation->assumed = *devices;
    allocation->expires = expires;
    *devices = (struct device_allocations){0};
    ledger_recount(ledger, node);
    ledger_update_shares(ledger, info);
    return allocation;
}

/* The hash table's key is the pod's own string, so the pod_info is filed anew with each pod. */
static void set_pod(struct ledger *ledger, struct pod_info *info, struct pod *pod)
{
    bool was_unbound = info->pod && !info->pod->node, is_unbound = pod && !pod->node;
    if (info->pod)
        HASH_DEL(ledger->pod_infos, info);
    if (pod != info->pod)
        pod_free(info->pod);
    info->pod = pod;
    if (pod)
        HASH_ADD_KEYPTR(hh, ledger->pod_infos, pod->uid, strlen(pod->uid), info);
    if (is_unbound && !was_unbound)
        DL_APPEND(ledger->unbound, info);
    if (was_unbound && !is_unbound) {
        if (ledger->scan_next == info)
            ledger->scan_next = info->next;
        DL_DELETE(ledger->unbound, info);
    }
}

/* The assumed allocation becomes the bound one in place, so the node never seems to gain room. */
static void note_bound(struct ledger *ledger, struct pod_info *info)
{
    struct node *node = ledger_need_node(ledger, info->pod->node);
    struct allocation *allocation = pod_allocation_on(info, node);
    ledger->has_unschedulable &= ledger->unbound != NULL;
    /* An assumed allocation cannot be preempted, but a bound one can. */
    if (allocation && allocation->assumed.count && may_be_victim(ledger, info->pod))
        ledger_note_gain(ledger, &node->generation);
    if (!allocation)
        allocation = add_allocation(info, node);
    allocation->expires = FOREVER;
    device_allocations_done(&allocation->assumed);
    ledger_recount(ledger, node);
    ledger_release(ledger, info, allocation);
    ledger_unreserve(ledger, info->reservation);

    free(MOVE(info->allowed));
    info->n_allowed_words = 0;
}

static void resolve(struct ledger *ledger, struct pod_info *info, struct pod *pod)
{
    for_each_ledger_hook (resolve_pod)
        hooks->resolve_pod(ledger, info, pod);
    if (info->is_profiled || !pod_has_shares(pod) || pod->is_claim)
        return;
    info->is_profiled = true;
    workload_profile_add(&ledger->workload, pod);
}

void ledger_refresh_pod(struct ledger *ledger, struct pod_info *info)
{
    assert(!ledger->n_snapshots);
    resolve(ledger, info, info->pod);
    for (const struct allocation *each = info->allocations; each; each = each->sibling)
        ledger_recount(ledger, each->node);
    ledger_update_shares(ledger, info);
}

struct pod_info *ledger_put_pod(struct ledger *ledger, struct pod *pod)
{
    assert(!ledger->n_snapshots);
    struct pod_info *info = ledger_pod(ledger, pod->uid);
    if (!info) {
        info = NEW(pod_info);
    } else if ((info->pod->node && !pod->node) || !streq(info->pod->namespace, pod->namespace)) {
        /* Only a restored backup unbinds a pod, and only a forged call changes its namespace. */
        ledger_release(ledger, info, NULL);
    }
    resolve(ledger, info, pod);
    if (pod->constraints)
        constraints_note_models(pod->constraints, &ledger->workload.models);
    ledger->victim_changes += info->n_preemptors > 0;
    set_pod(ledger, info, pod);
    info->expires = FOREVER;
    if (pod->node) {
        pod_state_apply(&info->state, POD_SEEN_BOUND);
        note_bound(ledger, info);
    } else {
        pod_state_apply(&info->state, POD_SEEN_UNBOUND);
    }
    for_each_ledger_hook (pod_put)
        hooks->pod_put(ledger, info);
    return info;
}

struct pod_info *ledger_meet_pod(struct ledger *ledger, struct pod *pod, int64_t expires)
{
    struct pod_info *info = ledger_pod(ledger, pod->uid);
    if (info && info->pod->node) {
        pod_free(pod);
        return info;
    }
    if (info) /* the scheduler's copy can be older than that of our watch */
        pod->version = max64(pod->version, info->pod->version);
    if (info && info->expires == FOREVER)
        expires = FOREVER;
    info = ledger_put_pod(ledger, pod);
    info->expires = expires;
    return info;
}

static void remove_pod_info(struct ledger *ledger, struct pod_info *info)
{
    if (info->allocations && info->is_profiled)
        workload_profile_end(&ledger->workload, info->pod);
    ledger_unreserve(ledger, info->reservation);
    ledger_release(ledger, info, NULL);
    set_preemptors(ledger, info, 0);
    for_each_ledger_hook (pod_removed)
        hooks->pod_removed(ledger, info);
    set_pod(ledger, info, NULL);
    states_done(&info->states);
    free(info->allowed);
    free(info);
}

void ledger_remove_pod(struct ledger *ledger, const char *uid)
{
    struct pod_info *info = ledger_pod(ledger, uid);
    if (!info)
        return;
    for_each_ledger_hook (keeps_pod)
        if (!ledger->is_ending && hooks->keeps_pod(ledger, info))
            return;
    remove_pod_info(ledger, info);
}

void ledger_expire(struct ledger *ledger, int64_t now)
{
    struct pod_info *info, *next;
    DL_FOREACH_SAFE (ledger->unbound, info, next) {
        if (info->allocations)
            drop_allocations(ledger, info, NULL, now);
        if (info->expires <= now && !info->allocations)
            remove_pod_info(ledger, info);
    }
}
