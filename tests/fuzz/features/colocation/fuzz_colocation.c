#include "base/duration.h"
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
    qos_policy_decode(text);
    if (machine_usage_parse(text, text, &use, &err) == 0)
        assert(use.cpu_time >= 0 && use.memory[MEMORY_WITHOUT_CACHE] <= use.memory_total);
}

/* The one document stands for the config, the Node, its NodeMetric and its Device. */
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
    colocation_strategy_of_node(config, json_at(object, "metadata"), &strategy, &err);
    koord_node_facts_read(object, &facts, &err);
    struct node_metric *metric = node_metric_read(object);
    struct koord_device_totals *devices = koord_device_totals_read(object);
    struct reclaim_input input = {&facts, &strategy, NULL, metric, devices, .calculations = ~0U};
    struct reclaim_result result = reclaim_calculate(&input);
    for (size_t i = BATCH_CPU; i <= MID_MEMORY; i++)
        assert(result.amounts[i] >= ABSENT);
    reclaim_is_due(&input, &result, 0);
    json_decref(reclaim_patch(&facts, &result));
    node_metric_free(metric);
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
