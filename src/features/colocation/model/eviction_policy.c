#include "features/colocation/model/eviction_policy.h"

#include "core/request.h"
#include "features/colocation/model/node_state.h"

#define POD_POLICIES "koordinator.sh/eviction-policy"
#define POD_RANK "koordinator.sh/eviction-priority"
#define POD_OPTS_IN "koordinator.sh/eviction-enabled"
#define POD_SUB_PRIORITY "koordinator.sh/priority"

#define MAX_REQUEST (INT64_C(1) << 48)

const char *const native_resource_names[N_NATIVE_RESOURCES] = {"cpu", "memory"};

const char *const eviction_policy_names[N_EVICTION_POLICIES] = {
    [BE_MEMORY_EVICT] = "BEMemoryEvict",
    [MEMORY_ALLOCATABLE_EVICT] = "MemoryAllocatableEvict",
    [MEMORY_EVICT] = "MemoryEvict",
    [BE_CPU_EVICT] = "BECPUEvict",
    [CPU_ALLOCATABLE_EVICT] = "CPUAllocatableEvict",
    [CPU_EVICT] = "CPUEvict",
};

static const char *allocation_lacks(const struct eviction_thresholds *thresholds,
                                    enum native_resource resource)
{
    int32_t down_to = thresholds->allocatable_down_to[resource];
    if (down_to == UNSET || down_to >= thresholds->allocatable[resource])
        return "a threshold, and a lower percent below it";
    if (thresholds->allocatable_priority == NO_PRIORITY)
        return "allocatableEvictPriorityThreshold";
    return NULL;
}

const char *eviction_policy_lacks(enum eviction_policy policy,
                                  const struct eviction_thresholds *thresholds)
{
    switch (policy) {
    case MEMORY_ALLOCATABLE_EVICT:
        return allocation_lacks(thresholds, NATIVE_MEMORY);
    case CPU_ALLOCATABLE_EVICT:
        return allocation_lacks(thresholds, NATIVE_CPU);
    case BE_CPU_EVICT:
        if (thresholds->satisfaction_lower == UNSET ||
            thresholds->satisfaction_upper < thresholds->satisfaction_lower)
            return "a lower percent, and an upper percent not below it";
        return NULL;
    case CPU_EVICT:
        if (thresholds->cpu_down_to >= thresholds->cpu)
            return "a threshold above the lower percent";
        return eviction_policy_lacks(MEMORY_EVICT, thresholds);
    case MEMORY_EVICT:
        if (thresholds->priority == NO_PRIORITY)
            return "evictEnabledPriorityThreshold";
        return NULL;
    default:
        return NULL;
    }
}

unsigned eviction_policies_on(const struct eviction_thresholds *thresholds)
{
    unsigned on = 0;
    for (enum eviction_policy policy = 0; policy < N_EVICTION_POLICIES; policy++)
        if (!eviction_policy_lacks(policy, thresholds))
            on |= POLICY_BIT(policy);
    return on;
}

/* Returns 0 for an unknown name. */
static unsigned find_policy(const char *name)
{
    for (enum eviction_policy policy = 0; policy < N_EVICTION_POLICIES; policy++)
        if (streq(name, eviction_policy_names[policy]))
            return POLICY_BIT(policy);
    return 0;
}

int eviction_policies_parse(const char *list, unsigned *ret, struct error *err)
{
    AUTO(strings) names = {0};
    AUTO(buf) known = {0};
    unsigned policies = 0;
    strings_split(&names, list);
    for (enum eviction_policy policy = 0; policy < N_EVICTION_POLICIES; policy++)
        buf_join(&known, ", ", eviction_policy_names[policy]);
    for (size_t i = 0; i < names.count; i++) {
        if (!find_policy(names.items[i]))
            return error_set(err, "\"%.64s\" is none of %s", names.items[i], known.data);
        policies |= find_policy(names.items[i]);
    }
    *ret = policies;
    return 0;
}

/* An annotation that is no list allows none. */
static unsigned read_allowed(const char *text)
{
    if (!text)
        return ALL_POLICIES;
    struct error ignored;
    AUTO_JSON *names = json_read(text, strlen(text), NULL, &ignored);
    unsigned allowed = 0;
    for_each_json (name, names)
        allowed |= find_policy(json_string_value(name));
    return allowed;
}

static void add_request(int64_t *sum, const json_t *container, enum koord_resource resource)
{
    const char *name = koord_resource_names[resource];
    int64_t amount = koord_amount_at(json_at(container, "resources", "requests"), name);
    if (amount == ABSENT)
        amount = koord_amount_at(json_at(container, "resources", "limits"), name);
    *sum = min64(*sum + max64(amount, 0), MAX_REQUEST);
}

static int64_t number_or(const char *text, int64_t usual)
{
    int64_t number;
    if (text && text_to_int(text, INT32_MIN, INT32_MAX, &number))
        return number;
    return usual;
}

struct eviction_traits eviction_traits_read(const json_t *pod)
{
    static const int32_t middles[] = {
        [TIER_PROD] = 9500, [TIER_MID] = 7500, [TIER_BATCH] = 5500, [TIER_FREE] = 3500};
    const json_t *labels = json_at(pod, "metadata", "labels");
    const json_t *annotations = json_at(pod, "metadata", "annotations");
    struct pod_qos qos = pod_qos_read(pod);
    struct eviction_traits traits = {
        .allowed = (uint8_t)read_allowed(json_text_at(annotations, POD_POLICIES)),
        .is_be = qos.labelled == QOS_BE,
        .has_opted_in = streq(json_text_at(labels, POD_OPTS_IN), "true"),
        .priority = (int32_t)json_int_at(pod, "spec", "priority"),
        .rank = (int32_t)number_or(json_text_at(annotations, POD_RANK), 0),
    };
    traits.tier_priority = traits.priority;
    if (!traits.priority)
        traits.tier_priority = middles[qos.tier];
    traits.sub_priority = number_or(json_text_at(labels, POD_SUB_PRIORITY), traits.tier_priority);
    for (struct container_walk walk = {.spec = json_at(pod, "spec")}; container_next(&walk);) {
        if (walk.kind == CONTAINER_INIT)
            continue;
        add_request(&traits.batch.cpu, walk.container, BATCH_CPU);
        add_request(&traits.batch.memory, walk.container, BATCH_MEMORY);
        add_request(&traits.mid.cpu, walk.container, MID_CPU);
        add_request(&traits.mid.memory, walk.container, MID_MEMORY);
    }
    return traits;
}
