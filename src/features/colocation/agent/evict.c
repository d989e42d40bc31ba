/* Measures what the policies of plan/eviction.h need, and adds their victims to the manager's. */
#include "features/colocation/agent/qos_manager.h"

#define MEMORY_POLICIES (POLICY_BIT(MEMORY_ALLOCATABLE_EVICT) | POLICY_BIT(MEMORY_EVICT))
#define CPU_USAGE_POLICIES (POLICY_BIT(BE_CPU_EVICT) | POLICY_BIT(CPU_EVICT))
#define CPU_POLICIES (CPU_USAGE_POLICIES | POLICY_BIT(CPU_ALLOCATABLE_EVICT))

static enum eviction_stage stage_of(struct qos_pod *pod, int64_t now)
{
    int64_t *evicted_at = &pod->history.evicted_at;
    if (pod->leaving && !*evicted_at)
        *evicted_at = now;
    if (!*evicted_at)
        return EVICTION_POSSIBLE;
    if (now - *evicted_at < (pod->leaving ? EVICT_GRACE_MS : EVICT_ECHO_MS))
        return EVICTION_UNDER_WAY;
    if (pod->leaving || now - *evicted_at < EVICT_AGAIN_MS)
        return EVICTION_STALLED;
    return EVICTION_POSSIBLE;
}

/* Reads only the files that a policy needs, since this runs each second. */
static struct cpu_memory measure_pod(const struct qos_manager *manager,
                                     const struct eviction_node *node, struct qos_pod *pod)
{
    struct cpu_memory used = {0};
    bool may_be_victim = eviction_may_take(node, &pod->traits);
    if (!manager->cgroups.pods || (!may_be_victim && !pod->traits.is_be))
        return used;
    AUTO_FREE char *cgroup = qos_pod_cgroup(manager, pod);
    if (node->policies & CPU_USAGE_POLICIES)
        used.cpu = cpu_rate_update(&pod->history.evict_rate,
                                   cgroup_cpu_time(&manager->cgroups, cgroup), manager->config.now);
    if (may_be_victim && (node->policies & POLICY_BIT(MEMORY_EVICT)) &&
        qos_memory_to_free(node->policy, node->memory_used, node->memory_total))
        used.memory = cgroup_memory(&manager->cgroups, cgroup, MEMORY_WITHOUT_CACHE);
    return cpu_memory_max(used, (struct cpu_memory){0});
}

static void sample_cpu(struct qos_manager *manager, const struct machine_usage *machine,
                       const struct eviction_pod *pods, size_t count, struct eviction_node *node)
{
    const struct qos_config *config = &manager->config;
    int64_t used = cpu_rate_update(&manager->evict_node_rate, machine->cpu_time, config->now);
    if (used < 0)
        return;
    node->latest = (struct cpu_pressure){.node = (double)used, .limit = (double)node->cpu_capacity};
    if (manager->quota != CGROUP_UNLIMITED)
        node->latest.limit = (double)manager->quota * 1000 / CFS_PERIOD;
    for (size_t i = 0; i < count; i++) {
        if (!pods[i].traits.is_be)
            continue;
        node->latest.used += (double)pods[i].used.cpu;
        node->latest.requested += (double)pods[i].traits.batch.cpu;
    }
    if (!manager->pressure)
        manager->pressure = NEW(pressure_window);
    pressure_window_add(manager->pressure, config->qos_policy.evictions.window, config->now,
                        node->latest);
    node->knows_cpu = pressure_window_mean(manager->pressure, config->now, &node->mean);
}

static void add_victim(struct qos_manager *manager, const struct eviction_pod *victim)
{
    struct qos_pod *pod = victim->pod;
    int64_t now = manager->config.now;
    pod->history.evicted_at = now;
    pod->history.cause = victim->cause;
    strings_add(&manager->victims, pod->uid);
    if (POLICY_BIT(victim->cause.policy) & MEMORY_POLICIES) {
        manager->memory_pause_until = now + MEMORY_PAUSE_MS;
        return;
    }
    manager->cpu_pause_until = now + CPU_PAUSE_MS;
    /* A long window would go on showing the victim's usage, and take further pods for it. */
    free(MOVE(manager->pressure));
}

static struct eviction_node describe_node(const struct qos_manager *manager,
                                          const struct machine_usage *machine)
{
    const struct qos_config *config = &manager->config;
    struct eviction_node node = {.policy = &config->qos_policy,
                                 .cpu_capacity = config->capacity.cpu,
                                 .memory_used = machine->memory[MEMORY_WITHOUT_CACHE],
                                 .memory_total = machine->memory_total};
    int64_t watched_since = manager->system_peak.since;
    node.is_cold = !watched_since || config->unix_time - watched_since < manager->cold_start;
    memcpy(node.published, config->published, sizeof node.published);
    if (qos_policy_protects(&config->qos_policy))
        node.policies = eviction_policies_on(&config->qos_policy.evictions) & ~manager->forbidden;
    if (config->now < manager->memory_pause_until)
        node.paused |= MEMORY_POLICIES;
    if (config->now < manager->cpu_pause_until)
        node.paused |= CPU_POLICIES;
    return node;
}

void qos_evict(struct qos_manager *manager, const struct machine_usage *machine)
{
    struct eviction_node node = describe_node(manager, machine);
    /* BEMemoryEvict goes first, so MemoryEvict waits out its pause too. */
    if (manager->config.now < manager->evict_at)
        node.paused |= POLICY_BIT(MEMORY_EVICT);
    manager->short_of_memory = false;
    manager->memory_percent = node.memory_used * 100 / node.memory_total;
    if (node.policies & POLICY_BIT(BE_MEMORY_EVICT))
        qos_enforce_memory(manager, machine);
    for (size_t i = 0; i < manager->victims.count; i++)
        qos_manager_find(manager, manager->victims.items[i])->history.cause.policy =
            BE_MEMORY_EVICT;
    if (!(node.policies & CPU_USAGE_POLICIES)) {
        free(MOVE(manager->pressure));
        manager->evict_node_rate = (struct cpu_rate){0};
    }
    if (!(node.policies & ~POLICY_BIT(BE_MEMORY_EVICT)))
        return;

    AUTO_FREE struct eviction_pod *pods = xcalloc(HASH_COUNT(manager->pods) + 1, sizeof *pods);
    size_t count = 0;
    for (struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next)
        pods[count++] =
            (struct eviction_pod){pod, pod->name, pod->traits, measure_pod(manager, &node, pod),
                                  .stage = stage_of(pod, manager->config.now)};
    if (node.policies & CPU_USAGE_POLICIES)
        sample_cpu(manager, machine, pods, count, &node);
    eviction_choose(&node, pods, count);
    for (size_t i = 0; i < count; i++)
        if (pods[i].stage == EVICTION_CHOSEN)
            add_victim(manager, &pods[i]);
}
