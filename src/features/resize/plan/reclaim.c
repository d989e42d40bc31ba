#include "features/resize/plan/reclaim.h"

#include <inttypes.h>

#include "base/hash.h"
#include "features/resize/plan/resize.h"
#include "sched/preempt.h"

struct reclaim_state {
    struct strings due;
    int64_t wall;
    uint64_t changes;  /* of `due` */
    uint64_t searches; /* that no cache may answer */
};

static void reclaim_state_done(void *arg)
{
    struct reclaim_state *state = arg;
    strings_done(&state->due);
}

static const struct state_type reclaim_state_type = {.size = sizeof(struct reclaim_state),
                                                     .done = reclaim_state_done};

void reclaim_plan_done(struct reclaim_plan *plan)
{
    strings_done(&plan->uids);
    *plan = (struct reclaim_plan){0};
}

/* Shrinking */

struct shrinkable {
    const struct pod_info *info;
    struct resize_request size;
    int64_t freed; /* MiB */
};

static int least_freed_first(const void *left, const void *right)
{
    const struct shrinkable *a = left, *b = right;
    if (a->freed != b->freed)
        return compare64(a->freed, b->freed);
    return strcmp(a->info->pod->uid, b->info->pod->uid);
}

/* Adds what the shrink changes to the cards' use, or with a `sign` of -1 takes that back. */
static void count_shrink(struct devices *cards, const struct shrinkable *shrink, int sign)
{
    const struct pod *pod = shrink->info->pod;
    const struct request *request = pod_request_of(pod, shrink->size.container);
    AUTO(device_allocations) after = {0};
    device_allocations_add_all(&after, &pod->allocated);
    for (struct device_allocation *item = after.items; item < after.items + after.count; item++) {
        if (!request || item->position != request->position)
            continue;
        item->memory = (int32_t)min64(item->memory, shrink->size.memory);
        if (shrink->size.cores != KEEP_CORES)
            item->cores = (int32_t)min64(item->cores, shrink->size.cores);
    }
    for (struct device *card = cards->items; card < cards->items + cards->count; card++) {
        struct device_amounts had = allocation_amounts(shrink->info->allocations, card->uuid);
        struct device_amounts has = device_allocations_sum(&after, card->uuid, pod->init_is_over);
        card->used.memory += sign * (has.memory - had.memory);
        card->used.cores += sign * (has.cores - had.cores);
    }
}

/* Shrinks all on a copy of the node, and then lets off each that the pod can do without. */
static bool shrink_on(const struct cycle *cycle, const struct node *node,
                      const struct shrinkable *list, size_t count, struct strings *out)
{
    const struct devices *real = node_cards(node);
    AUTO_FREE struct device *cards = xcalloc(real->count, sizeof *cards);
    memcpy(cards, real->items, real->count * sizeof *cards);
    struct device_set set = {share_kind(), {cards, real->count}};
    struct node copy = *node;
    copy.resources.sets = &set;
    copy.resources.n_sets = 1;
    struct unschedulable_reason why;
    for (size_t i = 0; i < count; i++)
        count_shrink(&set.devices, &list[i], 1);
    if (!fit_pod(cycle, &copy, NULL, &why))
        return false;
    for (size_t i = 0; i < count; i++) {
        count_shrink(&set.devices, &list[i], -1);
        if (fit_pod(cycle, &copy, NULL, &why))
            continue;
        count_shrink(&set.devices, &list[i], 1);
        strings_add(out, list[i].info->pod->uid);
    }
    return out->count;
}

static bool plan_shrinks_on(const struct cycle *cycle, struct reclaim_scope scope,
                            const struct node *node, struct strings *out)
{
    AUTO_FREE struct shrinkable *list = NULL;
    size_t count = 0;
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        struct shrinkable next = {.info = each->info};
        if (!each->info->pod->node || each->is_removed ||
            !scope.allows(scope.arg, each->info, RECLAIM_SHRINK, &next.size))
            continue;
        next.freed = each->info->shares.memory - next.size.memory;
        *APPEND(list, count) = next;
    }
    if (!count || !node_cards(node)->count)
        return false;
    qsort(list, count, sizeof *list, least_freed_first);
    return shrink_on(cycle, node, list, count, out);
}

static bool plan_shrinks(const struct cycle *cycle, struct reclaim_scope scope,
                         struct reclaim_plan *ret)
{
    for (size_t i = 0; i < cycle->n_nodes && ret->uids.count != 1; i++) {
        AUTO(strings) uids = {0};
        if (!cycle->nodes[i] || !plan_shrinks_on(cycle, scope, cycle->nodes[i], &uids) ||
            (ret->node && uids.count >= ret->uids.count))
            continue;
        struct strings beaten = ret->uids;
        *ret = (struct reclaim_plan){cycle->nodes[i], RECLAIM_SHRINK, uids};
        uids = beaten;
    }
    return ret->node;
}

/* Evicting */

/* The rules of `outer` hold too. They read their own cycle. */
struct eviction_terms {
    const struct cycle *outer;
    struct reclaim_scope scope;
};

static bool rank_idle(const struct cycle *cycle, const struct pod_info *victim,
                      struct victim_rank *rank)
{
    const struct eviction_terms *terms = cycle->victim_rules.arg;
    const struct victim_rules *outer = &terms->outer->victim_rules;
    return victim->pod->priority <= cycle->pod->priority &&
           terms->scope.allows(terms->scope.arg, victim, RECLAIM_EVICT, NULL) &&
           (!outer->rank || outer->rank(terms->outer, victim, rank));
}

static bool may_take_idle(const struct cycle *cycle, struct pod_info *const *victims, size_t count)
{
    const struct eviction_terms *terms = cycle->victim_rules.arg;
    const struct victim_rules *outer = &terms->outer->victim_rules;
    return !outer->may_take || outer->may_take(terms->outer, victims, count);
}

/* `key` must change whenever the scope does. */
static bool plan_evictions(const struct cycle *cycle, struct reclaim_scope scope, uint64_t key,
                           struct preemption *ret)
{
    if (!cycle->pod->may_preempt || cycle->info->allocations)
        return false;
    struct eviction_terms terms = {cycle, scope};
    struct cycle own = *cycle;
    if (own.goal == CYCLE_PLACE)
        own.goal = CYCLE_SCHEDULE;
    own.victim_rules = (struct victim_rules){.rank = rank_idle,
                                             .may_take = may_take_idle,
                                             .arg = &terms,
                                             .key = HASH_ALL(key, (intptr_t)scope.allows,
                                                             (intptr_t)cycle->victim_rules.arg,
                                                             (int64_t)cycle->victim_rules.key),
                                             .ignores_priority = true};
    return preempt_plan(&own, ret);
}

bool reclaim_plan_find(const struct cycle *cycle, struct reclaim_scope scope,
                       struct reclaim_plan *ret)
{
    if (pod_has_shares(cycle->pod) && plan_shrinks(cycle, scope, ret))
        return true;
    struct reclaim_state *state = states_need(&cycle->ledger->states, &reclaim_state_type);
    AUTO(preemption) plan = {0};
    if (!plan_evictions(cycle, scope, ++state->searches, &plan) || !plan.victims.count)
        return false;
    *ret = (struct reclaim_plan){plan.node, RECLAIM_EVICT, plan.victims};
    plan.victims = (struct strings){0};
    return true;
}

bool reclaim_has_notice(UNUSED const void *unused, const struct pod_info *info,
                        enum reclaim_action action, struct resize_request *ret_size)
{
    const struct reclaim_notice *notice = pod_reclaim_notice(info->pod);
    if (!notice || notice->action != action)
        return false;
    if (ret_size)
        *ret_size = notice->size;
    return true;
}

/* The step of the cycle */

void reclaim_set_due(struct ledger *ledger, struct strings *uids, int64_t wall)
{
    struct reclaim_state *state = states_need(&ledger->states, &reclaim_state_type);
    bool has_changed = uids->count != state->due.count;
    for (size_t i = 0; i < uids->count; i++) {
        if (strings_has(&state->due, uids->items[i]))
            continue;
        has_changed = true;
        ledger_note_gain(ledger,
                         &ledger_pod(ledger, uids->items[i])->allocations->node->generation);
    }
    state->changes += has_changed;
    state->wall = wall;
    strings_done(&state->due);
    state->due = *uids;
    *uids = (struct strings){0};
}

static bool is_due(const void *arg, const struct pod_info *info, enum reclaim_action action,
                   struct resize_request *ret_size)
{
    const struct reclaim_state *state = arg;
    return reclaim_has_notice(NULL, info, action, ret_size) &&
           strings_has(&state->due, info->pod->uid);
}

static bool has_any_notice(const struct cycle *cycle)
{
    for (size_t i = 0; i < cycle->n_nodes; i++)
        for (const struct allocation *each = cycle->nodes[i] ? cycle->nodes[i]->allocations : NULL;
             each; each = each->next)
            if (pod_reclaim_notice(each->info->pod))
                return true;
    return false;
}

/* The step is left out while nobody has a notice, as in a cluster with no policy. */
static void trace_notices(const struct cycle *cycle, int64_t wall, struct trace *trace)
{
    if (!wall || !has_any_notice(cycle))
        return;
    AUTO(reclaim_plan) plan = {0};
    if (!reclaim_plan_find(cycle, (struct reclaim_scope){reclaim_has_notice, NULL}, &plan)) {
        trace_add(trace, RECLAIM_STEP, false, "the idle pods that have notice would make no room");
        return;
    }
    AUTO(buf) names = {0};
    int64_t left = 0;
    for (size_t i = 0; i < plan.uids.count; i++) {
        const struct pod *pod = ledger_pod(cycle->ledger, plan.uids.items[i])->pod;
        AUTO_FREE char *name = trace_name(trace, pod->namespace, pod->name);
        buf_join(&names, ", ", text_or(name, "pod of another namespace"));
        left = max64(left, pod_reclaim_notice(pod)->due - wall / 1000);
    }
    trace_add(trace, RECLAIM_STEP, true, "it fits on %s after %s the idle %s, in %" PRId64 " s",
              plan.node->name, plan.action == RECLAIM_SHRINK ? "shrinking" : "evicting", names.data,
              left);
}

static struct decision post_filter(const struct cycle *cycle, struct trace *trace)
{
    const struct reclaim_state *state = states_find(&cycle->ledger->states, &reclaim_state_type);
    struct preemption plan = {0};
    if (!state)
        return (struct decision){0};
    if (!state->due.count ||
        !plan_evictions(cycle, (struct reclaim_scope){is_due, state}, state->changes, &plan)) {
        if (trace)
            trace_notices(cycle, state->wall, trace);
        return (struct decision){0};
    }
    struct decision decision = {DECISION_PREEMPT, plan.node, plan.allocated,
                                .victims = plan.victims};
    if (trace) {
        AUTO_FREE char *text = preempt_describe(cycle->ledger, &decision, trace);
        trace_add(trace, RECLAIM_STEP, true, "%s, idle past the end of their notice", text);
    }
    return decision;
}

const struct sched_plugin reclaim_plugin = {
    .post_filter = post_filter,
    .step = RECLAIM_STEP,
    .is_discreet = true,
    .cost = COST_RECLAIM,
};
