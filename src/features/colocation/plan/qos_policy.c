#include "features/colocation/plan/qos_policy.h"

#include <assert.h>

#include "core/request.h"

enum { MIN_POD_QUOTA = 1000, MIN_TOTAL_QUOTA = 2000, MAX_SHARES = 262144 };

/* Above any machine, and low enough that the kernel takes it and no sum overflows. */
#define MAX_MILLICORES (INT64_C(1) << 30)
#define MAX_MEMORY_LIMIT (INT64_C(1) << 50)

/* The batch resources of a container or a pod. A limit may be CGROUP_UNLIMITED. */
struct batch_resources {
    int64_t cpu_request, cpu_limit, memory_limit;
};

static int64_t bounded_limit(int64_t amount, int64_t max)
{
    if (amount <= 0)
        return CGROUP_UNLIMITED;
    return min64(amount, max);
}

/* Always fills `ret`. Returns false if the container has no batch resources. */
static bool read_batch(const json_t *container, struct batch_resources *ret)
{
    const json_t *requests = json_at(container, "resources", "requests");
    const json_t *limits = json_at(container, "resources", "limits");
    int64_t cpu_request = koord_amount_at(requests, koord_resource_names[BATCH_CPU]);
    int64_t cpu_limit = koord_amount_at(limits, koord_resource_names[BATCH_CPU]);
    int64_t memory_limit = koord_amount_at(limits, koord_resource_names[BATCH_MEMORY]);
    if (cpu_request == ABSENT)
        cpu_request = cpu_limit;
    *ret = (struct batch_resources){
        .cpu_request = min64(max64(cpu_request, 0), MAX_MILLICORES),
        .cpu_limit = bounded_limit(cpu_limit, MAX_MILLICORES),
        .memory_limit = bounded_limit(memory_limit, MAX_MEMORY_LIMIT),
    };
    return cpu_request > 0 || cpu_limit > 0 || memory_limit > 0 ||
           koord_amount_at(requests, koord_resource_names[BATCH_MEMORY]) > 0;
}

/* Whether a container or a pod's spec has a request or limit for plain `cpu` or `memory`. */
static bool has_native_resources(const json_t *object)
{
    struct cpu_memory sum =
        cpu_memory_sum(cpu_memory_read(json_at(object, "resources", "requests")),
                       cpu_memory_read(json_at(object, "resources", "limits")));
    return sum.cpu || sum.memory;
}

static struct cgroup_limits to_limits(struct batch_resources batch)
{
    struct cgroup_limits limits = {
        .shares = min64(max64(batch.cpu_request * 1024 / 1000, 2), MAX_SHARES),
        .quota = CGROUP_UNLIMITED,
        .memory = batch.memory_limit,
    };
    if (batch.cpu_limit != CGROUP_UNLIMITED)
        limits.quota = max64(batch.cpu_limit * CFS_PERIOD / 1000, MIN_POD_QUOTA);
    return limits;
}

bool cgroup_limits_of_container(const json_t *container, struct cgroup_limits *ret)
{
    struct batch_resources batch;
    struct cpu_memory native = cpu_memory_read(json_at(container, "resources", "limits"));
    if (!read_batch(container, &batch) || native.cpu || native.memory)
        return false;
    *ret = to_limits(batch);
    return true;
}

static int64_t add(int64_t a, int64_t b)
{
    return a + b;
}

/* The result is unlimited where either side is. */
static struct batch_resources combine(struct batch_resources a, struct batch_resources b,
                                      int64_t (*how)(int64_t, int64_t))
{
    struct batch_resources both = {how(a.cpu_request, b.cpu_request), CGROUP_UNLIMITED,
                                   CGROUP_UNLIMITED};
    if (a.cpu_limit != CGROUP_UNLIMITED && b.cpu_limit != CGROUP_UNLIMITED)
        both.cpu_limit = how(a.cpu_limit, b.cpu_limit);
    if (a.memory_limit != CGROUP_UNLIMITED && b.memory_limit != CGROUP_UNLIMITED)
        both.memory_limit = how(a.memory_limit, b.memory_limit);
    return both;
}

/*
 * A pod needs the most that its containers need at any one time. As with kubelet, a container that
 * has no limit leaves the pod without one, because it would otherwise live off the others' limits.
 */
bool cgroup_limits_of_pod(const json_t *spec, struct cgroup_limits *ret)
{
    struct batch_resources running = {0}, peak = {0}, own;
    bool has_batch = false, has_native = has_native_resources(spec);
    for (struct container_walk walk = {.spec = spec};
         container_next(&walk) && walk.position < 1024;) {
        has_native |= has_native_resources(walk.container);
        has_batch |= read_batch(walk.container, &own);
        struct batch_resources together = combine(running, own, add);
        if (walk.kind != CONTAINER_INIT)
            running = together;
        peak = combine(peak, together, max64);
    }
    if (!has_batch || has_native)
        return false;
    *ret = to_limits(peak);
    return true;
}

void cgroup_limits_lower(struct cgroup_limits *limits, const json_t *annotations)
{
    struct cgroup_limits stated = to_limits((struct batch_resources){
        .cpu_limit = bounded_limit(koord_amount_at(annotations, POD_CPU_LIMIT), MAX_MILLICORES),
        .memory_limit =
            bounded_limit(koord_amount_at(annotations, POD_MEMORY_LIMIT), MAX_MEMORY_LIMIT)});
    limits->quota = cgroup_tighter(limits->quota, stated.quota);
    limits->memory = cgroup_tighter(limits->memory, stated.memory);
}

int64_t qos_cpu_budget(const struct qos_policy *policy, struct node_cpu_usage cpu)
{
    int64_t threshold = cpu.capacity * policy->suppress / 100;
    int64_t left = threshold - cpu.unsuppressed - max64(cpu.system, cpu.reserved);
    return max64(left, cpu.capacity * policy->suppress_min / 100);
}

int64_t qos_next_quota(int64_t quota, int64_t budget, int64_t capacity)
{
    int64_t target = max64(budget * CFS_PERIOD / 1000, MIN_TOTAL_QUOTA);
    int64_t node_quota = capacity * CFS_PERIOD / 1000;
    if (quota == CGROUP_UNLIMITED || target == MIN_TOTAL_QUOTA)
        return target;
    if (llabs(target - quota) < node_quota / 100)
        return quota;
    return min64(target, quota + node_quota / 10);
}

/*
 * A pod that came near its quota was probably throttled, so it may need any amount. Any other pod
 * is taken to need twice its usage, which gives it room to grow.
 */
static int64_t estimate_need(const struct suppressed_pod *pod, int64_t total)
{
    bool may_be_throttled =
        pod->used < 0 || pod->quota == CGROUP_UNLIMITED || pod->used * 4 >= pod->quota * 3;
    if (may_be_throttled)
        return total;
    return 2 * pod->used;
}

/* Raises the quotas towards their ceilings, in proportion to the shares. Returns what is left. */
static int64_t raise_quotas(struct suppressed_pod *pods, const int64_t *ceilings, size_t count,
                            int64_t left)
{
    while (left > 0) {
        int64_t shares = 0, given = 0;
        for (size_t i = 0; i < count; i++)
            if (pods[i].quota < ceilings[i])
                shares += pods[i].shares;
        for (size_t i = 0; shares && i < count; i++) {
            int64_t room = max64(ceilings[i] - pods[i].quota, 0);
            int64_t more = min64(left * pods[i].shares / shares, room);
            pods[i].quota += more;
            given += more;
        }
        if (!given)
            break;
        left -= given;
    }
    return left;
}

void qos_divide_quota(struct suppressed_pod *pods, size_t count, int64_t total)
{
    assert(total != CGROUP_UNLIMITED);
    AUTO_FREE int64_t *needs = xcalloc(count, sizeof *needs);
    AUTO_FREE int64_t *limits = xcalloc(count, sizeof *limits);
    total = min64(total, MAX_MILLICORES * CFS_PERIOD / 1000);
    for (size_t i = 0; i < count; i++) {
        assert(pods[i].shares > 0 && pods[i].shares <= MAX_SHARES);
        limits[i] = pods[i].limit;
        if (limits[i] == CGROUP_UNLIMITED)
            limits[i] = total;
        needs[i] = min64(estimate_need(&pods[i], total), limits[i]);
        pods[i].quota = MIN_POD_QUOTA;
    }
    int64_t left = raise_quotas(pods, needs, count, total - (int64_t)count * MIN_POD_QUOTA);
    raise_quotas(pods, limits, count, left);
}

int64_t qos_excess_usage(int64_t used, int64_t total, int32_t threshold, int32_t down_to)
{
    if (total <= 0)
        return 0;
    int64_t percent = used * 100 / total;
    if (percent < threshold)
        return 0;
    if (down_to == UNSET)
        down_to = threshold - 2;
    return total * (percent - down_to) / 100;
}

int64_t qos_memory_to_free(const struct qos_policy *policy, int64_t used, int64_t total)
{
    return qos_excess_usage(used, total, policy->evict, policy->evict_down_to);
}

/* The lowest priority goes first, and then the pod with the most memory. */
static int compare_candidates(const void *left, const void *right)
{
    const struct qos_candidate *a = left, *b = right;
    if (a->priority != b->priority)
        return compare64(a->priority, b->priority);
    if (a->memory != b->memory)
        return compare64(b->memory, a->memory);
    return strcmp(b->name, a->name);
}

size_t qos_choose_victims(struct qos_candidate *candidates, size_t count, int64_t to_free)
{
    size_t chosen = 0;
    if (count)
        qsort(candidates, count, sizeof *candidates, compare_candidates);
    while (to_free > 0 && chosen < count)
        to_free -= candidates[chosen++].memory;
    return chosen;
}
