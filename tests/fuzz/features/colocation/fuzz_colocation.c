#include "base/duration.h"
#include "features/colocation/agent/host_cpus.h"
#include "features/colocation/agent/qos_manager.h"
#include "features/colocation/plan/koord_scheduler.h"
#include "features/colocation/plan/profile.h"
#include "features/colocation/plan/reclaim.h"
#include "features/colocation/plan/translate.h"
#include "features/colocation/plan/unhonoured.h"
#include "fuzz.h"

static unsigned roll(UNUSED void *arg)
{
    return 0;
}

static void read_texts(const char *text)
{
    struct error err;
    struct machine_usage use;
    int32_t seconds;
    unsigned calculations;
    duration_parse(text, &seconds);
    reclaim_select(text, &calculations, &err);
    eviction_policies_parse(text, &calculations, &err);
    free(host_cpus_parse_model(text));
    assert(host_cpus_parse_memory(text) >= -1);
    free(cpu_info_encode(&(struct cpu_info){.model = (char *)"m"}, text));

    /* What control wants must read back the same, or it would write the NodeMetric for ever. */
    struct qos_policy policy = qos_policy_decode(text);
    AUTO_FREE char *encoded = qos_policy_encode(&policy);
    struct qos_policy again = qos_policy_decode(encoded);
    assert(memcmp(&policy, &again, sizeof policy) == 0);
    if (machine_usage_parse(text, text, &use, &err) == 0)
        assert(use.cpu_time >= 0 && use.memory[MEMORY_WITHOUT_CACHE] <= use.memory_total);
}

/* The one document stands for the config, the Node, and its three other objects. */
static void calculate_resources(const char *text, const json_t *object)
{
    struct colocation_layers config[N_CONFIG_KEYS] = {0};
    struct error err;
    AUTO(strings) notes = {0};
    for (enum colocation_config_key key = 0; key < N_CONFIG_KEYS; key++)
        if (colocation_layers_read(&config[key], key, text, &notes, &err) < 0)
            colocation_layers_done(&config[key]);
    struct colocation_strategy strategy;
    struct koord_node_facts facts;
    colocation_strategy_of_node(config, json_at(object, "metadata"), &strategy, &notes, &err);
    koord_node_facts_read(object, &facts, &err);
    struct node_metric *metric = node_metric_read(object);
    struct koord_device_totals *devices = koord_device_totals_read(object);
    struct node_topology *topology = node_topology_read(object);
    struct reclaim_input input = {&facts,
                                  &strategy,
                                  NULL,
                                  metric,
                                  devices,
                                  topology,
                                  &config[CONFIG_NORMALIZATION],
                                  .calculations = ~0U};
    struct cpu_memory batch[MAX_ZONES];
    if (reclaim_calculate_zones(&input, batch) && reclaim_zones_are_due(&input, batch, 0))
        json_decref(node_topology_patch(object, batch));
    AUTO_JSON *amplified = json_deep_copy(object);
    node_amplify(amplified);
    struct reclaim_result result = reclaim_calculate(&input);
    for (size_t i = BATCH_CPU; i <= MID_MEMORY; i++)
        assert(result.amounts[i] >= ABSENT);
    reclaim_is_due(&input, &result, 0);
    json_decref(reclaim_patch(&facts, &result));
    node_metric_free(metric);
    node_topology_free(topology);
    koord_device_totals_free(devices);
    for (enum colocation_config_key key = 0; key < N_CONFIG_KEYS; key++)
        colocation_layers_done(&config[key]);
}

/* The document also stands for a pod, and has the profiles for it and the namespace's rules in it.
 */
static void admit(const json_t *object)
{
    AUTO_JSON *pod = json_deep_copy(object);
    struct error err;
    struct colocation_profile_input input = {json_at(object, "profiles"),
                                             json_at(object, "classes"),
                                             .roll = roll,
                                             .namespace = "ns",
                                             .quotas = json_at(object, "rules"),
                                             .limit_ranges = json_at(object, "rules")};
    AUTO(warnings) warnings = {0};
    colocation_find_warnings(&warnings, "Pod", pod, fuzz_settings());
    colocation_find_warnings(&warnings, "ClusterColocationProfile", pod, fuzz_settings());
    koord_scheduler_is_installed(pod, pod, 1800000000);
    koord_pod_other_device(json_at(pod, "spec"));
    translate_older_batch_names(json_at(pod, "spec"), &err);
    if (colocation_profiles_apply(&input, pod, &err) == 0 &&
        translate_gpus(json_at(pod, "spec"), fuzz_settings(), &err) == 0)
        assert(!translate_names_gpus(json_at(pod, "spec")));
    translate_annotate_batch(pod);
    pod_qos_check(pod, fuzz_settings(), &err);
    qos_pod_free(qos_pod_read(pod));
    struct pod zoned = {0};
    pod_zones_read(&zoned, pod);
    states_done(&zoned.states);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct error err;
    AUTO_JSON *object = json_read(text, strlen(text), NULL, &err);
    read_texts(text);
    calculate_resources(text, object);
    if (json_is_object(object))
        admit(object);
    struct peak_histogram peak;
    peak_histogram_decode(&peak, object);
    peak_histogram_add(&peak, (struct cpu_memory){1, 1}, 1800000000);
    assert(peak_histogram_estimate(&peak).cpu > 0);
    return 0;
}
