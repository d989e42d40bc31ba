#include "sched/preempt.h"

#include "base/hash.h"
#include "core/pod_group.h"
#include "sched/equivalence.h"
#include "sched/node_faults.h"
#include "sched/select.h"
#include "sched/successor.h"

/*
 * Once some victims will do, the search for better ones ends after so many steps of effort. The
 * members of a group are planned in one go, so they share these, and the nodes that are ranked
 * anew.
 */
enum { ENOUGH_STEPS = 30000, NODES_FOR_GROUP = 2048, LEAST_NODES = 8 };

/* Room that is assumed on several nodes for one pod is about to be free on all but one. */
static bool fits_after_selection(const struct cycle *cycle, struct node *node)
{
    if (!node->evictable.has_assumed)
        return false;
    AUTO(snapshot) snapshot = snapshot_begin(cycle->ledger);
    bool frees_any = false;
    for (struct allocation *each = node->allocations; each; each = each->next) {
        if (each->assumed.count && each->info->allocations->sibling && !each->is_removed) {
            snapshot_remove(&snapshot, each);
            frees_any = true;
        }
    }
    return frees_any && pod_would_fit(cycle, node);
}

struct victim_search {
    const struct cycle *cycle;
    bool any_victims_do;
    uint64_t key; /* under which a node notes that it is hopeless */
    struct promising_node {
        struct node *node;
        struct harm least;
        size_t order;
    } * nodes;
    size_t n_nodes;
    uint64_t failed_at; /* the ledger's `recounts` when an equal search failed, or 0 */
    uint64_t group_key; /* under which a node notes its rank for the next members */
    bool is_unsettled;  /* as for struct victim_set */
};

/* Where a node keeps the search's key if it is hopeless. NULL if that could not be relied on. */
static uint64_t *hopeless_slot(const struct victim_search *search, struct node *node)
{
    if (!node_treats_equals_alike(search->cycle, node) || node->evictable.n_removed ||
        node_agent_is_away(node, search->cycle->now))
        return NULL;
    return &node->evictable.hopeless[search->key % HOPELESS_SLOTS];
}

/* Nodes that pods are leaving come first, so that a second try finds the same victims. */
static int least_harm_first(const void *left, const void *right)
{
    const struct promising_node *a = left, *b = right;
    int order = harm_compare(a->least, b->least);
    if (!order)
        order = compare64(b->node->evictable.has_leaving, a->node->evictable.has_leaving);
    if (!order)
        order = compare64((int64_t)a->order, (int64_t)b->order);
    return order;
}

/*
 * A node keeps only a few keys, which is enough to take a search up again. A whole search that
 * fails is noted in the score cache under this key, with the ledger's `recounts` for its cost.
 */
static uint64_t key_of_whole_search(const struct victim_search *search)
{
    const struct cycle *cycle = search->cycle;
    uint64_t nodes = 0; /* a sum, because their order varies */
    for (size_t i = 0; i < cycle->n_nodes; i++)
        if (cycle->nodes[i] && hopeless_slot(search, cycle->nodes[i]))
            nodes += hash_number(0, cycle->nodes[i]->number);
    return hash_number(search->key, nodes) | 1;
}

/* Leaves the node out if it has not changed since an equal search failed. */
static void consider_node(struct victim_search *search, size_t index)
{
    struct promising_node next = {search->cycle->nodes[index], .order = index};
    struct evictable *evictable = &next.node->evictable;
    const uint64_t *hopeless = hopeless_slot(search, next.node);
    bool is_hopeless =
        hopeless && (evictable->counted_at <= search->failed_at || *hopeless == search->key);
    if (!is_hopeless && least_harm(search->cycle, next.node, &next.least))
        *APPEND(search->nodes, search->n_nodes) = next;
    else
        next.least = (struct harm){.highest_priority = INT64_MAX};
    evictable->ranked_for = search->group_key;
    evictable->ranked_harm = next.least;
}

static void list_all_nodes(struct victim_search *search)
{
    for (size_t i = 0; i < search->cycle->n_nodes; i++)
        if (search->cycle->nodes[i])
            consider_node(search, i);
}

/*
 * For a member of a group: the nodes that have changed since an earlier member ranked them, and the
 * `most` best of the others. A plugin's ranks shift with each victim, so the old ones only guide.
 */
static void list_best_nodes(struct victim_search *search, size_t most)
{
    const struct cycle *cycle = search->cycle;
    AUTO_FREE struct promising_node *best = xcalloc(most, sizeof *best);
    size_t count = 0;
    for (size_t i = 0; i < cycle->n_nodes; i++) {
        struct node *node = cycle->nodes[i];
        if (!node)
            continue;
        struct harm harm = node->evictable.ranked_harm;
        if (node->evictable.ranked_for != search->group_key) {
            consider_node(search, i);
        } else if (count < most || harm_compare(harm, best[count - 1].least) < 0) {
            count += count < most;
            size_t at = count - 1;
            for (; at > 0 && harm_compare(best[at - 1].least, harm) > 0; at--)
                best[at] = best[at - 1];
            best[at] = (struct promising_node){node, harm, i};
        }
    }
    for (size_t i = 0; i < count; i++)
        consider_node(search, best[i].order);
}

/* Returns the steps that it took, and sets `*is_noted` if the node has been found hopeless. */
static int64_t try_node(struct victim_search *search, const struct promising_node *promising,
                        struct preemption *best, bool *is_noted)
{
    uint64_t *hopeless = hopeless_slot(search, promising->node);
    struct dry_run run = {search->cycle, promising->node, promising->least,
                          .any_victims_do = search->any_victims_do};
    AUTO(preemption) next = {0};
    if (dry_run_plan(&run, &next)) {
        preemption_keep_better(best, &next);
    } else if (hopeless && !run.is_unsettled) {
        *hopeless = search->key;
        *is_noted = true;
    }
    search->is_unsettled |= run.is_unsettled;
    return run.steps;
}

static size_t count_planned_together(const struct cycle *cycle)
{
    if (!pod_awaits_group(cycle->info))
        return 1;
    return (size_t)max64((int64_t)cycle->info->group->n_needed, 1);
}

/* Tries the nodes that have been listed, and empties the list. False if the effort ran out. */
static bool try_nodes(struct victim_search *search, struct preemption *ret)
{
    const struct cycle *cycle = search->cycle;
    size_t count = search->n_nodes;
    search->n_nodes = 0;
    if (count)
        qsort(search->nodes, count, sizeof *search->nodes, least_harm_first);
    AUTO_FREE struct promising_node *nodes = MOVE(search->nodes);
    int64_t steps_with_plan = 0, enough = ENOUGH_STEPS / (int64_t)count_planned_together(cycle);
    for (size_t i = 0; i < count && steps_with_plan <= enough; i++) {
        if (ret->node && (search->any_victims_do || harm_compare(nodes[i].least, ret->harm) >= 0))
            break;
        bool is_noted = false;
        int64_t steps = try_node(search, &nodes[i], ret, &is_noted);
        if (ret->node)
            steps_with_plan += steps;
        if (!cycle->effort)
            continue;
        cycle->effort->steps_left -= steps;
        /* Only after a node that the next search will skip, so that some search comes to an end. */
        if (cycle->effort->steps_left < 0 && !ret->node && is_noted && i + 1 < count) {
            cycle->effort->gave_up = true;
            return false;
        }
    }
    return true;
}

/* With `any_victims_do`, only `ret->node` is set. A plan that `ret` has is kept unless beaten. */
static bool search_nodes(const struct cycle *cycle, bool any_victims_do, struct preemption *ret)
{
    /* A probe must not wait for a selection: the node that wins it gains no room to signal that. */
    for (size_t i = 0; i < cycle->n_nodes && cycle->goal != CYCLE_PROBE; i++)
        if (cycle->nodes[i] && fits_after_selection(cycle, cycle->nodes[i]))
            return ret->node;
    bool had_plan = ret->node;
    struct victim_search search = {
        cycle, any_victims_do,
        .key = hash_number(cycle_equivalence_key(cycle), cycle->ledger->pdb_changes),
        .group_key = HASH_ALL(cycle_requests_key(cycle), (intptr_t)cycle->info->group, cycle->now,
                              cycle->victim_rules.variant)};
    score_cache_reserve(&cycle->ledger->score_cache, cycle->n_nodes);
    uint64_t key = key_of_whole_search(&search);
    struct score_cache_slot *failure = score_cache_slot(&cycle->ledger->score_cache, key);
    if (failure->key == key)
        search.failed_at = (uint64_t)failure->cost;
    size_t most_nodes = LEAST_NODES + NODES_FOR_GROUP / count_planned_together(cycle);
    if (pod_awaits_group(cycle->info) && most_nodes < cycle->n_nodes)
        list_best_nodes(&search, most_nodes);
    if (!try_nodes(&search, ret))
        return false;
    if (!ret->node || had_plan)
        list_all_nodes(&search);
    if (!try_nodes(&search, ret))
        return false;
    if (!ret->node && !search.is_unsettled)
        *failure = (struct score_cache_slot){key, (double)cycle->ledger->recounts};
    return ret->node;
}

bool preempt_on(const struct cycle *cycle, struct node *node, struct preemption *ret)
{
    return dry_run_plan(&(struct dry_run){cycle, node, .least = NO_HARM}, ret);
}

bool preempt_plan(const struct cycle *cycle, struct preemption *ret)
{
    return search_nodes(cycle, false, ret);
}

/*
 * The victims' devices need not be of the sort that the pod wants, if its own can be made in their
 * place. A group's members are not bound one by one, so nothing would have theirs made.
 */
static void search_once_made(const struct cycle *cycle, struct preemption *best)
{
    bool gave_up = cycle->effort && cycle->effort->gave_up;
    if (gave_up || !pod_wants_devices_on_demand(cycle->pod) || pod_awaits_group(cycle->info))
        return;
    struct cycle once_made = *cycle;
    once_made.terms.flags |= TERM_ONCE_MADE;
    search_nodes(&once_made, false, best);
}

struct decision preempt_decide(const struct cycle *cycle, bool needs_victims)
{
    struct preemption plan = {0};
    /* A pod that still has an allocation is waiting for the room that it has made already. */
    if (cycle->info->allocations)
        return (struct decision){0};
    bool any_victims_do = cycle->goal == CYCLE_PROBE && !needs_victims;
    if (!successor_plan(cycle, &plan) &&
        !(search_nodes(cycle, any_victims_do, &plan) && any_victims_do))
        search_once_made(cycle, &plan);
    if (!plan.node)
        return (struct decision){0};
    return (struct decision){DECISION_PREEMPT, plan.node, plan.allocated, .victims = plan.victims};
}

char *preempt_describe(const struct ledger *ledger, const struct decision *decision,
                       const struct trace *trace)
{
    enum { MOST_NAMES = 16 };
    AUTO(buf) names = {0};
    size_t n_known = 0;
    for (size_t i = 0; i < decision->victims.count; i++) {
        const struct pod *victim = ledger_pod(ledger, decision->victims.items[i])->pod;
        AUTO_FREE char *name = trace_name(trace, victim->namespace, victim->name);
        if (name && n_known++ < MOST_NAMES)
            buf_join(&names, ", ", name);
    }
    if (n_known > MOST_NAMES)
        buf_printf(&names, " and %zu more", n_known - MOST_NAMES);
    size_t n_others = decision->victims.count - n_known;
    if (n_others)
        buf_printf(&names, "%s%zu %s", n_known ? " and " : "", n_others,
                   n_others == 1 ? "pod of another namespace" : "pods of other namespaces");
    return xprintf("it fits on %s without %s", decision->node->name, buf_text(&names));
}

static struct decision post_filter(const struct cycle *cycle, struct trace *trace)
{
    struct decision decision = preempt_decide(cycle, trace);
    if (trace && decision.node) {
        AUTO_FREE char *text = preempt_describe(cycle->ledger, &decision, trace);
        trace_add(trace, preempt_plugin.step, true, "%s", text);
    } else {
        trace_add(trace, preempt_plugin.step, false,
                  "no loan or pod of lower priority that may be evicted would make room");
    }
    return decision;
}

const struct sched_plugin preempt_plugin = {
    .post_filter = post_filter,
    .step = "preempt",
    .is_discreet = true,
    .cost = COST_EVICTION,
};
