#include "features/colocation/plan/normalization.h"

#include "core/request.h"
#include "features/colocation/plan/qos_policy.h"

const char *normalization_calculate(const struct colocation_layers *config,
                                    const struct ratio_strategy *strategy,
                                    const struct node_topology *topology,
                                    struct node_ratios *wanted)
{
    if (!strategy->normalize) {
        if (wanted->normalization != RATIO_ABSENT) /* a node that never had one gets none */
            wanted->normalization = RATIO_ONE;
        return NULL;
    }
    if (!topology || !topology->cpu.model)
        return NO_CPU_INFO;
    const struct cpu_info *cpu = &topology->cpu;
    double ratio = colocation_model_ratio(config, strategy, cpu->model, cpu->has_hyper_threads,
                                          cpu->has_turbo);
    if (ratio <= 0)
        return "ratioModel has no ratio for its CPU, and there is no defaultRatio";
    wanted->normalization = ratio_to_hundredths(ratio);
    return NULL;
}

void amplification_calculate(const struct ratio_strategy *strategy, struct node_ratios *wanted)
{
    double ratios[N_NATIVE_RESOURCES] = {0};
    if (strategy->amplify)
        memcpy(ratios, strategy->amplify_by, sizeof ratios);
    if (wanted->normalization > RATIO_ONE) {
        if (ratios[NATIVE_CPU] <= 0)
            ratios[NATIVE_CPU] = 1;
        ratios[NATIVE_CPU] *= wanted->normalization / 100.0;
    }
    wanted->is_amplified = false;
    for (size_t i = 0; i < N_NATIVE_RESOURCES; i++) {
        wanted->amplification[i] = RATIO_ABSENT;
        if (ratios[i] > 0)
            wanted->amplification[i] = ratio_to_hundredths(ratios[i]);
        wanted->is_amplified |= strategy->amplify && wanted->amplification[i] > RATIO_ONE;
    }
}

/* While a resize is open, the spec has limits that kubelet has not granted. */
static bool is_resizing(const json_t *pod)
{
    for_each_json (condition, json_at(pod, "status", "conditions"))
        if (text_starts(text_or(json_text_at(condition, "type"), ""), "PodResize"))
            return true;
    return false;
}

bool normalization_applies(const json_t *pod)
{
    enum koord_qos qos = pod_qos_read(pod).labelled;
    bool shares_cpus = qos == QOS_LS || (qos == QOS_NONE && !pod_has_cpuset(pod));
    return shares_cpus && !is_resizing(pod);
}

static int64_t cpu_limit(const json_t *object)
{
    return cpu_memory_read(json_at(object, "resources", "limits")).cpu;
}

static int64_t to_quota(int64_t millicores)
{
    enum { MIN_QUOTA = 1000, MAX_MILLICORES = 1 << 30 };
    if (!millicores)
        return 0;
    return max64(min64(millicores, MAX_MILLICORES) * CFS_PERIOD / 1000, MIN_QUOTA);
}

int64_t kubelet_quota_of_container(const json_t *spec, const json_t *container)
{
    if (cpu_limit(container))
        return to_quota(cpu_limit(container));
    return to_quota(cpu_limit(spec));
}

/* The most that the containers may use at any one time; 0 if one of them has no limit. */
static int64_t containers_limit(const json_t *spec)
{
    int64_t running = 0, peak = 0;
    for (struct container_walk walk = {.spec = spec};
         container_next(&walk) && walk.position < MAX_CONTAINERS;) {
        int64_t own = cpu_limit(walk.container);
        if (!own)
            return 0;
        peak = max64(peak, running + own);
        if (walk.kind != CONTAINER_INIT)
            running += own;
    }
    return peak;
}

int64_t kubelet_quota_of_pod(const json_t *spec)
{
    int64_t limit = cpu_limit(spec);
    if (!limit)
        limit = containers_limit(spec);
    if (!limit)
        return 0;
    return to_quota(limit + cpu_memory_read(json_at(spec, "overhead")).cpu);
}
