#include "plan/guard.h"

#include "model/request.h"

enum { LEAST_QUOTA = 1000, LEAST_GROUP_QUOTA = 2000, MOST_SHARES = 262144 };

/* Above any machine, and low enough that the kernel takes it and no sum overflows. */
#define MOST_CPU (INT64_C(1) << 30)
#define MOST_MEMORY (INT64_C(1) << 50)

/* A limit may be NO_CAP. */
struct batch {
    int64_t cpu_request, cpu_limit, memory_limit;
};

static bool read_batch(const json_t *container, struct batch *ret)
{
    const json_t *requests = json_at(container, "resources", "requests");
    const json_t *limits = json_at(container, "resources", "limits");
    int64_t asked = amount_at(requests, offered_names[BATCH_CPU]);
    int64_t cpu = amount_at(limits, offered_names[BATCH_CPU]);
    int64_t memory = amount_at(limits, offered_names[BATCH_MEMORY]);
    *ret = (struct batch){min64(max64(asked == ABSENT ? cpu : asked, 0), MOST_CPU),
                          cpu > 0 ? min64(cpu, MOST_CPU) : NO_CAP,
                          memory > 0 ? min64(memory, MOST_MEMORY) : NO_CAP};
    return ret->cpu_request || cpu > 0 || memory > 0 ||
           amount_at(requests, offered_names[BATCH_MEMORY]) > 0;
}

static bool has_native(const json_t *holder)
{
    struct host asked = host_sum(host_read(json_at(holder, "resources", "requests")),
                                 host_read(json_at(holder, "resources", "limits")));
    return asked.cpu || asked.memory;
}

static struct caps to_caps(struct batch batch)
{
    return (struct caps){min64(max64(batch.cpu_request * 1024 / 1000, 2), MOST_SHARES),
                         batch.cpu_limit == NO_CAP
                             ? NO_CAP
                             : max64(batch.cpu_limit * CFS_PERIOD / 1000, LEAST_QUOTA),
                         batch.memory_limit};
}

bool caps_of_container(const json_t *container, struct caps *ret)
{
    struct batch batch;
    struct host native = host_read(json_at(container, "resources", "limits"));
    if (!read_batch(container, &batch) || native.cpu || native.memory)
        return false;
    *ret = to_caps(batch);
    return true;
}

static int64_t sum(int64_t a, int64_t b)
{
    return a + b;
}

static struct batch combine(struct batch a, struct batch b, int64_t (*how)(int64_t, int64_t))
{
    bool caps_cpu = a.cpu_limit != NO_CAP && b.cpu_limit != NO_CAP;
    bool caps_memory = a.memory_limit != NO_CAP && b.memory_limit != NO_CAP;
    return (struct batch){how(a.cpu_request, b.cpu_request),
                          caps_cpu ? how(a.cpu_limit, b.cpu_limit) : NO_CAP,
                          caps_memory ? how(a.memory_limit, b.memory_limit) : NO_CAP};
}

bool caps_of_pod(const json_t *spec, struct caps *ret)
{
    struct batch running = {0}, peak = {0}, own;
    bool any = false, native = has_native(spec);
    for (struct container_walk walk = {.spec = spec};
         container_next(&walk) && walk.position < 1024;) {
        native |= has_native(walk.container);
        if (!read_batch(walk.container, &own))
            continue;
        any = true;
        own = combine(running, own, sum);
        running = walk.kind == CONTAINER_INIT ? running : own;
        peak = combine(peak, own, max64);
    }
    if (any && !native)
        *ret = to_caps(peak);
    return any && !native;
}

int64_t guard_budget(const struct guard_policy *policy, struct cpu_picture cpu)
{
    return max64(cpu.capacity * policy->suppress / 100 - cpu.owners -
                     max64(cpu.system, cpu.reserved),
                 cpu.capacity * policy->suppress_least / 100);
}

int64_t guard_next_quota(int64_t quota, int64_t budget, int64_t capacity)
{
    int64_t target = max64(budget * CFS_PERIOD / 1000, LEAST_GROUP_QUOTA);
    int64_t whole = capacity * CFS_PERIOD / 1000;
    if (quota == NO_CAP || target == LEAST_GROUP_QUOTA)
        return target;
    return llabs(target - quota) < whole / 100 ? quota : min64(target, quota + whole / 10);
}

int64_t guard_memory_to_free(const struct guard_policy *policy, int64_t used, int64_t total)
{
    int64_t percent = total > 0 ? used * 100 / total : -1;
    int64_t down_to = policy->evict_down_to == UNSET ? policy->evict - 2 : policy->evict_down_to;
    return percent < policy->evict ? 0 : total * (percent - down_to) / 100;
}

static int by_turn(const void *left, const void *right)
{
    const struct evictee *a = left, *b = right;
    if (a->priority != b->priority)
        return a->priority < b->priority ? -1 : 1;
    return a->memory != b->memory ? (a->memory > b->memory ? -1 : 1) : strcmp(b->name, a->name);
}

size_t guard_choose(struct evictee *candidates, size_t count, int64_t to_free)
{
    size_t chosen = 0;
    if (count)
        qsort(candidates, count, sizeof *candidates, by_turn);
    while (to_free > 0 && chosen < count)
        to_free -= candidates[chosen++].memory;
    return chosen;
}
