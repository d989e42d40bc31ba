#include "sched/queue.h"

#include "base/hash.h"
#include "core/pod_group.h"
#include "sched/equivalence.h"
#include "sched/plugin.h"

enum { NODES_SKIPPED_PER_STEP = 128 };

static int newest_first(const void *left, const void *right)
{
    const struct node *a = *(struct node *const *)left, *b = *(struct node *const *)right;
    return (a->generation < b->generation) - (a->generation > b->generation);
}

static struct newest_nodes list_nodes_since(const struct ledger *ledger, uint64_t since)
{
    struct newest_nodes nodes = {0};
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->generation > since)
            *APPEND(nodes.items, nodes.count) = node;
    if (nodes.items)
        qsort(nodes.items, nodes.count, sizeof(struct node *), newest_first);
    return nodes;
}

struct requeue_scan requeue_scan_begin(struct ledger *ledger, uint64_t since, int64_t most_steps,
                                       int64_t now)
{
    score_cache_reserve(&ledger->score_cache, HASH_COUNT(ledger->nodes));
    return (struct requeue_scan){
        ledger, since, now, {most_steps, false}, .newer = list_nodes_since(ledger, since)};
}

void requeue_scan_done(struct requeue_scan *scan)
{
    free(scan->newer.items);
    free(scan->all.items);
}

bool queue_may_requeue(const struct pod_info *info)
{
    return info && !info->pod->fault && !pod_awaits_group(info) &&
           (info->state == POD_UNSCHEDULABLE || info->state == POD_FORCE_RETRY);
}

static bool has_plugin_eased(const struct ledger *ledger, const struct pod_info *info)
{
    for_each_plugin (eased_at)
        if (plugin->eased_at(ledger, info->pod) > info->tried_at)
            return true;
    return false;
}

static enum decision_type probe(struct cycle *cycle, struct node *const *nodes, size_t n_nodes)
{
    cycle->nodes = nodes;
    cycle->n_nodes = n_nodes;
    cycle->goal = CYCLE_PROBE;
    AUTO(snapshot) snapshot = snapshot_begin(cycle->ledger);
    AUTO(decision) decision = sched_run(&snapshot, cycle, NULL);
    return decision.type;
}

/*
 * Whether the pod has room on a node that has gained any since `since`. The score cache notes a no
 * under a key of the whole question, which equal pods then ask too.
 */
static bool has_room_since(struct requeue_scan *scan, struct pod_info *info,
                           const struct newest_nodes *newest, uint64_t since)
{
    struct ledger *ledger = scan->ledger;
    if (!newest->count || newest->items[0]->generation <= since)
        return false;
    if (scan->effort.steps_left <= 0) {
        scan->effort.gave_up = true;
        return true;
    }
    struct cycle cycle = cycle_begin(ledger, info, scan->now);
    cycle.effort = &scan->effort;
    uint64_t key = HASH_ALL(cycle_equivalence_key(&cycle), since, ledger->generation);
    key = hash_bytes(key, info->allowed, info->n_allowed_words * sizeof *info->allowed) | 1;
    bool is_known = score_cache_slot(&ledger->score_cache, key)->key == key;

    /* kube-scheduler tries again by itself when a node that it ruled out has changed. */
    AUTO_FREE struct node **nodes = NULL;
    size_t n_nodes = 0, n_newer = 0;
    for (; n_newer < newest->count && newest->items[n_newer]->generation > since; n_newer++) {
        struct node *node = newest->items[n_newer];
        if (!(is_known && node_treats_equals_alike(&cycle, node)) && pod_may_run_on(info, node))
            *APPEND(nodes, n_nodes) = node;
    }
    scan->effort.steps_left -= (int64_t)(n_nodes + n_newer / NODES_SKIPPED_PER_STEP);
    if (!n_nodes)
        return false;
    enum decision_type type = probe(&cycle, nodes, n_nodes);
    if (type == DECISION_PLACE || type == DECISION_PREEMPT || scan->effort.gave_up)
        return true;
    *score_cache_slot(&ledger->score_cache, key) = (struct score_cache_slot){key, 0};
    return false;
}

bool queue_may_have_room(struct requeue_scan *scan, struct pod_info *info)
{
    struct ledger *ledger = scan->ledger;
    scan->effort.gave_up = false;
    if (info->victims.count)
        return !victims_remain(ledger, info) && assumed_is_valid(info->allocations, scan->now);
    /* If an earlier leader tried it, only a new try tells where it may run. */
    if (!info->allowed || info->state == POD_FORCE_RETRY)
        return true;
    const struct newest_nodes *nodes = &scan->newer;
    uint64_t since = info->tried_at;
    if (has_plugin_eased(ledger, info)) {
        if (!scan->all.items)
            scan->all = list_nodes_since(ledger, 0);
        nodes = &scan->all;
        since = 0;
    } else if (since < scan->since) { /* it has room by an earlier scan, and is queued for that */
        return has_room_since(scan, info, nodes, scan->since);
    }
    if (has_room_since(scan, info, nodes, since))
        return true;
    info->tried_at = ledger->generation;
    return false;
}

/* The list of unbound pods differs from leader to leader, so the UID keeps plans from changing. */
static int most_urgent_first(const void *left, const void *right)
{
    const struct pod *a = (*(struct pod_info *const *)left)->pod;
    const struct pod *b = (*(struct pod_info *const *)right)->pod;
    if (a->priority != b->priority)
        return compare64(b->priority, a->priority);
    return strcmp(a->uid, b->uid);
}

bool queue_is_expected_back(const struct pod_info *info, int64_t now)
{
    if (pod_awaits_group(info) && !info->group->awaits_devices)
        return false;
    if (info->state == POD_REQUEUED && now - info->requeued_at > UNANSWERED_REQUEUE_MS)
        return false;
    return pod_state_is_waiting(info->state) && !info->allocations && !info->pod->fault &&
           !info->pod->leaving;
}

size_t queue_count_waiting(const struct ledger *ledger)
{
    size_t count = 0;
    for (const struct pod_info *info = ledger->unbound; info; info = info->next)
        count += pod_state_is_waiting(info->state) && !pod_awaits_group(info);
    return count;
}

/* Space that was cut for a pod which a limit holds back would be lost to the others. */
static bool needs_provisioner(struct ledger *ledger, struct pod_info *info, int64_t now)
{
    return queue_is_expected_back(info, now) && !info->pod->is_daemon && !info->pod->nominated &&
           !(pod_wants_devices_on_demand(info->pod) &&
             cycle_begin(ledger, info, now).terms.blocked);
}

struct pod_info **queue_list_waiting(struct ledger *ledger, int64_t now, size_t *ret_count)
{
    struct pod_info **waiting = NULL;
    *ret_count = 0;
    for (struct pod_info *info = ledger->unbound; info; info = info->next)
        if (needs_provisioner(ledger, info, now))
            *APPEND(waiting, *ret_count) = info;
    if (waiting)
        qsort(waiting, *ret_count, sizeof(struct pod_info *), most_urgent_first);
    return waiting;
}

static int longest_left_first(const void *left, const void *right)
{
    const struct pod_info *a = *(struct pod_info *const *)left;
    const struct pod_info *b = *(struct pod_info *const *)right;
    if (a->left_over_at != b->left_over_at)
        return compare64(a->left_over_at, b->left_over_at);
    return most_urgent_first(left, right);
}

/* Moves the pods of which there is room for more to the front, and returns their number. */
static size_t take_first(struct pod_info **pods, size_t count, size_t room[2])
{
    size_t taken = 0;
    for (size_t i = 0; i < count; i++) {
        struct pod_info *info = pods[i];
        size_t *left = &room[pod_wants_devices_on_demand(info->pod)];
        if (!*left)
            continue;
        --*left;
        pods[i] = pods[taken];
        pods[taken++] = info;
    }
    return taken;
}

size_t queue_limit_batch(struct pod_info **waiting, size_t count, size_t most)
{
    if (count <= most)
        return count;
    size_t kept = take_first(waiting, count, (size_t[]){most / 2, most / 2});
    qsort(waiting + kept, count - kept, sizeof(struct pod_info *), longest_left_first);
    kept += take_first(waiting + kept, count - kept, (size_t[]){most / 2, most / 2});
    qsort(waiting, kept, sizeof(struct pod_info *), most_urgent_first);
    return kept;
}

bool queue_awaits_devices(struct ledger *ledger, struct pod_info *info, int64_t now)
{
    if (!queue_may_requeue(info) || !pod_wants_devices_on_demand(info->pod))
        return false;
    AUTO_FREE struct node **nodes = NULL;
    size_t n_nodes = 0;
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        if (pod_may_run_on(info, node))
            *APPEND(nodes, n_nodes) = node;
    struct cycle cycle = cycle_begin(ledger, info, now);
    enum decision_type type = probe(&cycle, nodes, n_nodes);
    /* If they have just been made, the pod is about to be requeued. */
    return type == DECISION_PROVISION || type == DECISION_PLACE;
}

void queue_reset(struct ledger *ledger)
{
    for (struct pod_info *info = ledger->unbound; info; info = info->next) {
        bool has_failed = info->pod->unschedulable && pod_needs_devices(info->pod);
        pod_state_apply(&info->state, has_failed ? POD_LISTED_UNSCHEDULABLE : POD_LISTED_UNTRIED);
        info->tried_at = 0;
    }
}
