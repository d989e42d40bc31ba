#include "sched/cycle.h"

#include <assert.h>
#include <stdarg.h>

#include "core/large_requests.h"
#include "sched/explain.h"
#include "sched/plugin.h"
#include "sched/preempt.h"
#include "sched/select.h"

bool cycle_is_without(const struct cycle *cycle, const struct module *module)
{
    return module_is_off(module, &cycle->ledger->without);
}

struct cycle cycle_begin(struct ledger *ledger, struct pod_info *info, int64_t now)
{
    return cycle_begin_member(ledger, info, NULL, 0, now);
}

struct cycle cycle_begin_member(struct ledger *ledger, struct pod_info *info,
                                struct pod_info *const *rest, size_t n_rest, int64_t now)
{
    assert(!info->pod->node);
    ledger_count_eligible(ledger);
    struct cycle cycle = {.ledger = ledger,
                          .info = info,
                          .pod = info->pod,
                          .now = now,
                          .rest = rest,
                          .n_rest = n_rest};
    cycle.terms.limit = NO_LIMIT;
    for_each_plugin (pre_filter)
        if (!cycle_is_without(&cycle, plugin_module))
            plugin->pre_filter(&cycle);
    for_each_plugin (filter)
        cycle.has_filters |= !cycle_is_without(&cycle, plugin_module);
    return cycle;
}

/* Making devices harms nobody, so a pod that wants such devices evicts only as the last resort. */
static int cost_for(const struct sched_plugin *plugin, const struct pod *pod)
{
    bool evicts = plugin->cost == COST_RECLAIM || plugin->cost == COST_EVICTION;
    if (evicts && pod && pod_wants_devices_on_demand(pod))
        return COST_NEW_HARDWARE + (int)plugin->cost;
    return (int)plugin->cost;
}

size_t sched_steps(const struct pod *pod, struct sched_step ret[MAX_SCHED_STEPS])
{
    size_t count = 0;
    ret[count++] = (struct sched_step){.plugin = &preempt_plugin};
    for_each_plugin (post_filter) {
        assert(plugin->step && plugin->cost);
        size_t at = count++;
        for (; at > 0 && cost_for(ret[at - 1].plugin, pod) > cost_for(plugin, pod); at--)
            ret[at] = ret[at - 1];
        ret[at] = (struct sched_step){plugin, plugin_module};
    }
    return count;
}

static struct decision filter(const struct cycle *cycle, struct trace *trace)
{
    struct decision decision = {0};
    decision.node = select_node(cycle, &decision.allocated);
    if (decision.node) {
        decision.type = DECISION_PLACE;
        trace_add(trace, "share", true, "%s has room for it now", decision.node->name);
    } else if (trace) {
        AUTO_FREE char *shortage = explain_unschedulable(cycle);
        trace_add(trace, "share", false, "%s", shortage);
    }
    return decision;
}

static void withhold_texts(struct trace *trace, size_t first)
{
    for (size_t i = first; i < trace->count; i++)
        set_string(&trace->steps[i].text, "an administrator's `kerf why` says more");
}

static struct decision run_step(const struct cycle *cycle, struct sched_step step,
                                struct trace *trace)
{
    if (step.module && cycle_is_without(cycle, step.module))
        return (struct decision){0};
    if (cycle->goal == CYCLE_PLACE && step.plugin->cost > COST_IDLE_CAPACITY)
        return (struct decision){0};
    size_t first = trace ? trace->count : 0;
    struct decision decision = step.plugin->post_filter(cycle, trace);
    if (trace && trace->namespace && !step.plugin->is_discreet)
        withhold_texts(trace, first);
    decision.step = step.plugin->step;
    return decision;
}

static bool goes_first(const struct cycle *cycle, const struct sched_plugin *plugin)
{
    return plugin->goes_before_evictions && plugin->goes_before_evictions(cycle);
}

static void put_evictions_off(const struct cycle *cycle, struct sched_step *steps, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        struct sched_step step = steps[i];
        if (!goes_first(cycle, step.plugin))
            continue;
        size_t at = i;
        for (; at > 0 && steps[at - 1].plugin->cost > COST_IDLE_CAPACITY; at--)
            steps[at] = steps[at - 1];
        steps[at] = step;
    }
}

static struct decision post_filter(const struct cycle *cycle, struct trace *trace)
{
    struct sched_step steps[MAX_SCHED_STEPS];
    size_t n_steps = sched_steps(cycle->pod, steps);
    put_evictions_off(cycle, steps, n_steps);
    struct decision first = {0};
    for (size_t i = 0; i < n_steps && (trace || first.type == DECISION_UNSCHEDULABLE); i++) {
        if (cycle->effort && cycle->effort->gave_up) /* a cheaper means may yet help */
            break;
        struct decision next = run_step(cycle, steps[i], trace);
        if (!trace && next.type == DECISION_PROVISION && goes_first(cycle, steps[i].plugin))
            cycle->info->has_put_off_evicting = true;
        if (first.type == DECISION_UNSCHEDULABLE)
            first = next;
        else
            decision_done(&next);
    }
    return first;
}

static struct decision decide(const struct cycle *cycle, struct trace *trace)
{
    struct decision decision = filter(cycle, trace);
    if (decision.type == DECISION_UNSCHEDULABLE && !cycle->terms.blocked)
        decision = post_filter(cycle, trace);
    return decision;
}

static bool has_variants(const struct pod_info *info)
{
    return info->pod->rules && info->pod->rules->has_variants && !info->allocations;
}

/* Returns the number of the pod's variants. Choosing one can leave it with no more to choose. */
static size_t choose_variant(struct ledger *ledger, struct pod_info *info, size_t variant)
{
    if (!info->pod->rules)
        return 0;
    return info->pod->rules->choose(ledger, info, variant);
}

/* The same cycle for the pod's present requests, on which its terms depend. */
static struct cycle begin_again(const struct cycle *cycle, enum cycle_goal goal)
{
    struct cycle again =
        cycle_begin_member(cycle->ledger, cycle->info, cycle->rest, cycle->n_rest, cycle->now);
    again.nodes = cycle->nodes;
    again.n_nodes = cycle->n_nodes;
    again.goal = goal;
    again.effort = cycle->effort;
    return again;
}

static bool find_variant(const struct cycle *cycle, size_t count, enum cycle_goal goal,
                         bool is_traced)
{
    for (size_t variant = 0; variant < count; variant++) {
        choose_variant(cycle->ledger, cycle->info, variant);
        struct cycle trial = begin_again(cycle, goal);
        AUTO(trace) unread = {0};
        AUTO(decision) decision = decide(&trial, is_traced ? &unread : NULL);
        if (decision.type != DECISION_UNSCHEDULABLE)
            return true;
    }
    return false;
}

/* The first variant that can be bound at once is taken, and else the first that any means serves.
 */
static struct decision decide_among_variants(const struct cycle *cycle, struct trace *trace)
{
    size_t count = choose_variant(cycle->ledger, cycle->info, 0);
    if (count > 1 && !find_variant(cycle, count, CYCLE_PLACE, false) &&
        !find_variant(cycle, count, cycle->goal, trace))
        choose_variant(cycle->ledger, cycle->info, 0);
    struct cycle chosen = begin_again(cycle, cycle->goal);
    return decide(&chosen, trace);
}

void sched_plan_batch(struct ledger *ledger, struct pod_info **waiting, size_t count, int64_t now)
{
    struct sched_step steps[MAX_SCHED_STEPS];
    size_t n_steps = sched_steps(NULL, steps);
    for (size_t i = 0; i < n_steps; i++)
        if (steps[i].plugin->plan_batch && !module_is_off(steps[i].module, &ledger->without))
            steps[i].plugin->plan_batch(ledger, waiting, count, now);
}

void sched_choose_for_batch(struct ledger *ledger, struct pod_info *info, int64_t now)
{
    if (!has_variants(info))
        return;
    size_t count = choose_variant(ledger, info, 0);
    for (size_t variant = 0; count > 1 && variant < count; variant++) {
        struct pod_info *left = info;
        choose_variant(ledger, info, variant);
        if (!cycle_begin(ledger, info, now).terms.blocked)
            sched_plan_batch(ledger, &left, 1, now);
        if (!left)
            return;
    }
    choose_variant(ledger, info, 0);
}

struct decision sched_run(struct snapshot *snapshot, const struct cycle *cycle, struct trace *trace)
{
    assert(snapshot->ledger == cycle->ledger);
    struct decision decision =
        has_variants(cycle->info) ? decide_among_variants(cycle, trace) : decide(cycle, trace);
    if (!decision.node || cycle->goal == CYCLE_PROBE)
        return decision;
    snapshot_add(snapshot, cycle->info, decision.node, &decision.allocated);
    ledger_set_victims(cycle->ledger, cycle->info, &decision.victims);
    cycle->info->evicts_by = decision.step;
    cycle->info->evicts_by_force = decision.by_force;
    return decision;
}

void decision_done(struct decision *decision)
{
    device_allocations_done(&decision->allocated);
    strings_done(&decision->victims);
}

void trace_add(struct trace *trace, const char *step, bool helps, const char *format, ...)
{
    if (!trace)
        return;
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    *APPEND(trace->steps, trace->count) = (struct trace_step){step, helps, text};
}

char *trace_name(const struct trace *trace, const char *namespace, const char *name)
{
    if (trace->namespace && !streq(trace->namespace, namespace))
        return NULL;
    return xprintf("%s/%s", namespace, name);
}

void trace_done(struct trace *trace)
{
    for (size_t i = 0; i < trace->count; i++)
        free(trace->steps[i].text);
    free(trace->steps);
    *trace = (struct trace){0};
}
