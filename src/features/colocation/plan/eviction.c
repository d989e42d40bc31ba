#include "features/colocation/plan/eviction.h"

#include <assert.h>

static void add_pressure(struct cpu_pressure *sum, struct cpu_pressure more)
{
    sum->node += more.node;
    sum->used += more.used;
    sum->limit += more.limit;
    sum->requested += more.requested;
}

static int64_t step_at(const struct pressure_window *window, int64_t now)
{
    return now * WINDOW_STEPS / (window->seconds * 1000L);
}

void pressure_window_add(struct pressure_window *window, int32_t seconds, int64_t now,
                         struct cpu_pressure sample)
{
    assert(seconds > 0 && now >= 0);
    if (window->seconds != seconds)
        *window = (struct pressure_window){.seconds = seconds};
    int64_t number = step_at(window, now);
    struct pressure_step *step = &window->steps[number % WINDOW_STEPS];
    if (step->number != number)
        *step = (struct pressure_step){.number = number};
    step->n_samples++;
    add_pressure(&step->sum, sample);
}

bool pressure_window_mean(const struct pressure_window *window, int64_t now,
                          struct cpu_pressure *ret)
{
    struct cpu_pressure sum = {0};
    int64_t n_samples = 0;
    for (size_t i = 0; window->seconds && i < WINDOW_STEPS; i++) {
        if (window->steps[i].number <= step_at(window, now) - WINDOW_STEPS)
            continue;
        n_samples += window->steps[i].n_samples;
        add_pressure(&sum, window->steps[i].sum);
    }
    if (!n_samples || n_samples < window->seconds / 3)
        return false;
    double n = (double)n_samples;
    *ret = (struct cpu_pressure){sum.node / n, sum.used / n, sum.limit / n, sum.requested / n};
    return true;
}

static int64_t unsatisfied(const struct eviction_node *node, struct cpu_pressure cpu)
{
    const struct eviction_thresholds *thresholds = &node->policy->evictions;
    if (thresholds->by_allocatable && node->published[BATCH_CPU] < 0)
        return 0;
    if (thresholds->by_allocatable)
        cpu.limit = (double)max64(node->published[BATCH_CPU], 1);
    if (cpu.limit <= 0 || cpu.requested <= 0)
        return 0;
    /* Below one core, pods are too throttled for their usage to show what they want. */
    bool is_busy = cpu.limit < 1000 || cpu.used / cpu.limit >= thresholds->be_usage / 100.0;
    double satisfaction = cpu.limit / cpu.requested;
    if (!is_busy || satisfaction > thresholds->satisfaction_lower / 100.0)
        return 0;
    return (int64_t)(cpu.requested * (thresholds->satisfaction_upper / 100.0 - satisfaction));
}

int64_t eviction_cpu_for_satisfaction(const struct eviction_node *node)
{
    if (!node->knows_cpu)
        return 0;
    return min64(unsatisfied(node, node->mean), unsatisfied(node, node->latest));
}

int64_t eviction_cpu_for_usage(const struct eviction_node *node)
{
    const struct eviction_thresholds *thresholds = &node->policy->evictions;
    if (!node->knows_cpu)
        return 0;
    return qos_excess_usage((int64_t)node->mean.node, node->cpu_capacity, thresholds->cpu,
                            thresholds->cpu_down_to);
}

static enum native_resource native_of(enum koord_resource resource)
{
    if (resource == BATCH_CPU || resource == MID_CPU)
        return NATIVE_CPU;
    return NATIVE_MEMORY;
}

/*
 * A resource that is not offered at all evicts nothing. It is withdrawn whenever lending is
 * degraded, as after each restart of the agent, and running pods are to outlast that.
 */
int64_t eviction_excess_requests(const struct eviction_node *node, enum koord_resource resource,
                                 int64_t requested)
{
    const struct eviction_thresholds *thresholds = &node->policy->evictions;
    enum native_resource native = native_of(resource);
    bool is_mid = resource == MID_CPU || resource == MID_MEMORY;
    if (node->published[resource] < 0 || (is_mid && node->is_cold))
        return 0;
    if (node->published[resource] == 0)
        return requested;
    double published = (double)node->published[resource];
    if ((double)requested / published <= thresholds->allocatable[native] / 100.0)
        return 0;
    return (int64_t)((double)requested -
                     thresholds->allocatable_down_to[native] / 100.0 * published);
}

static bool is_by_usage(enum eviction_policy policy)
{
    return policy == MEMORY_EVICT || policy == CPU_EVICT;
}

/* Whether the policy is about such pods, even if this one may not be evicted. */
static bool concerns(const struct eviction_node *node, enum eviction_policy policy,
                     const struct eviction_traits *traits)
{
    const struct eviction_thresholds *thresholds = &node->policy->evictions;
    if (policy == BE_MEMORY_EVICT || policy == BE_CPU_EVICT)
        return traits->is_be;
    if (is_by_usage(policy))
        return traits->tier_priority <= thresholds->priority;
    return traits->tier_priority <= thresholds->allocatable_priority;
}

static bool may_take(const struct eviction_node *node, enum eviction_policy policy,
                     const struct eviction_traits *traits)
{
    bool needs_consent = policy != BE_MEMORY_EVICT && policy != BE_CPU_EVICT;
    return (node->policies & traits->allowed & POLICY_BIT(policy)) &&
           concerns(node, policy, traits) && (traits->has_opted_in || !needs_consent);
}

bool eviction_may_take(const struct eviction_node *node, const struct eviction_traits *traits)
{
    for (enum eviction_policy policy = 0; policy < N_EVICTION_POLICIES; policy++)
        if (may_take(node, policy, traits))
            return true;
    return false;
}

/* One amount to free. The resource of a policy of usage only tells CPU from memory. */
struct eviction_task {
    const struct eviction_node *node;
    struct eviction_cause cause;
};

/* What the pod's end would take off the task's amount. */
static int64_t freed_by(const struct eviction_task *task, const struct eviction_pod *pod)
{
    enum native_resource native = native_of(task->cause.resource);
    if (is_by_usage(task->cause.policy))
        return cpu_memory_get(pod->used, native);
    if (!concerns(task->node, task->cause.policy, &pod->traits))
        return 0;
    if (task->cause.resource >= MID_CPU)
        return cpu_memory_get(pod->traits.mid, native);
    return cpu_memory_get(pod->traits.batch, native);
}

/* Thousandths of its batch-cpu request that the pod uses. */
static int64_t busyness(const struct eviction_pod *pod)
{
    return pod->used.cpu * 1000 / max64(pod->traits.batch.cpu, 1);
}

static int compare_pods(const void *left, const void *right, void *arg)
{
    const struct eviction_task *task = arg;
    const struct eviction_pod *a = left, *b = right;
    int64_t by_satisfaction[][2] = {{a->traits.priority, b->traits.priority},
                                    {busyness(b), busyness(a)}};
    int64_t by_priority[][2] = {{a->traits.rank, b->traits.rank},
                                {a->traits.tier_priority, b->traits.tier_priority},
                                {a->traits.sub_priority, b->traits.sub_priority},
                                {freed_by(task, b), freed_by(task, a)}};
    int64_t(*keys)[2] = by_priority;
    size_t n_keys = LENGTH(by_priority);
    if (task->cause.policy == BE_CPU_EVICT) {
        keys = by_satisfaction;
        n_keys = LENGTH(by_satisfaction);
    }
    for (size_t i = 0; i < n_keys; i++)
        if (keys[i][0] != keys[i][1])
            return compare64(keys[i][0], keys[i][1]);
    return strcmp(b->name, a->name);
}

static int64_t amount_to_free(const struct eviction_task *task, const struct eviction_pod *pods,
                              size_t count)
{
    const struct eviction_node *node = task->node;
    if (task->cause.policy == MEMORY_EVICT)
        return qos_memory_to_free(node->policy, node->memory_used, node->memory_total);
    if (task->cause.policy == BE_CPU_EVICT)
        return eviction_cpu_for_satisfaction(node);
    if (task->cause.policy == CPU_EVICT)
        return eviction_cpu_for_usage(node);
    int64_t requested = 0;
    for (size_t i = 0; i < count; i++)
        requested += freed_by(task, &pods[i]);
    return eviction_excess_requests(node, task->cause.resource, requested);
}

static void run_task(struct eviction_task task, struct eviction_pod *pods, size_t count)
{
    int64_t left = amount_to_free(&task, pods, count);
    for (size_t i = 0; i < count; i++)
        if (pods[i].stage == EVICTION_UNDER_WAY || pods[i].stage == EVICTION_CHOSEN)
            left -= freed_by(&task, &pods[i]);
    if (left <= 0)
        return;
    qsort_r(pods, count, sizeof *pods, compare_pods, &task);
    for (struct eviction_pod *pod = pods; left > 0 && pod < pods + count; pod++) {
        int64_t freed = freed_by(&task, pod);
        if (pod->stage != EVICTION_POSSIBLE || !freed ||
            !may_take(task.node, task.cause.policy, &pod->traits))
            continue;
        pod->stage = EVICTION_CHOSEN;
        pod->cause = task.cause;
        left -= freed;
    }
}

void eviction_choose(const struct eviction_node *node, struct eviction_pod *pods, size_t count)
{
    static const struct eviction_cause causes[] = {
        {MEMORY_ALLOCATABLE_EVICT, BATCH_MEMORY},
        {MEMORY_ALLOCATABLE_EVICT, MID_MEMORY},
        {MEMORY_EVICT, BATCH_MEMORY},
        {BE_CPU_EVICT, BATCH_CPU},
        {CPU_ALLOCATABLE_EVICT, BATCH_CPU},
        {CPU_ALLOCATABLE_EVICT, MID_CPU},
        {CPU_EVICT, BATCH_CPU},
    };
    for (size_t i = 0; count && i < LENGTH(causes); i++)
        if (node->policies & ~node->paused & POLICY_BIT(causes[i].policy))
            run_task((struct eviction_task){node, causes[i]}, pods, count);
}
