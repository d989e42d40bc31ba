#include "agent/lend/warden.h"
#include "fuzz.h"
#include "plan/profile.h"
#include "plan/reclaim.h"
#include "plan/respell.h"

static unsigned roll(UNUSED void *arg)
{
    return 0;
}

static void read_texts(const char *text)
{
    struct error err;
    struct machine_use use;
    int32_t seconds;
    unsigned calculations;
    duration_parse(text, &seconds);
    reclaim_select(text, &calculations, &err);
    guard_policy_decode(text);
    if (machine_parse(text, text, &use, &err) == 0)
        assert(use.cpu_time >= 0 && use.memory[MEMORY_WITHOUT_CACHE] <= use.memory_total);
}

/* The one document stands for the config, the Node, its NodeMetric and its Device. */
static void make_offer(const char *text, const json_t *object)
{
    struct layers config[N_CONFIG_KEYS] = {0};
    struct error err;
    AUTO(strings) notes = {0};
    for (enum config_key key = 0; key < N_CONFIG_KEYS; key++)
        if (layers_read(&config[key], key, text, &notes, &err) < 0)
            layers_done(&config[key]);
    struct strategy strategy;
    struct node_facts facts;
    strategy_of_node(config, json_at(object, "metadata"), &strategy, &err);
    node_facts_read(object, &facts, &err);
    struct node_metric *metric = node_metric_read(object);
    struct device_totals *devices = device_totals_read(object);
    struct reclaim_input input = {&facts, &strategy, NULL, metric, devices, .calculations = ~0U};
    struct reclaim_offer offer = reclaim_offer(&input);
    for (size_t i = BATCH_CPU; i <= MID_MEMORY; i++)
        assert(offer.amounts[i] >= ABSENT);
    reclaim_is_due(&input, &offer, 0);
    json_decref(reclaim_patch(&facts, &offer));
    node_metric_free(metric);
    device_totals_free(devices);
    for (enum config_key key = 0; key < N_CONFIG_KEYS; key++)
        layers_done(&config[key]);
}

/* And for a pod, with the profiles that it meets under "profiles". */
static void admit(const json_t *object)
{
    AUTO_JSON *pod = json_deep_copy(object);
    struct error err;
    struct profile_input input = {json_at(object, "profiles"), json_at(object, "classes"),
                                  .roll = roll};
    if (profiles_apply(&input, pod, &err) == 0 &&
        respell_gpus(json_at(pod, "spec"), fuzz_settings(), &err) == 0)
        assert(!respell_is_needed(json_at(pod, "spec")));
    respell_note_batch(pod);
    classes_check(pod, fuzz_settings(), &err);
    ward_free(ward_read(pod));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct error err;
    AUTO_JSON *object = json_read(text, strlen(text), NULL, &err);
    read_texts(text);
    make_offer(text, object);
    if (json_is_object(object))
        admit(object);
    struct peak peak;
    peak_decode(&peak, object);
    peak_feed(&peak, (struct host){1, 1}, 1800000000);
    assert(peak_estimate(&peak).cpu > 0);
    return 0;
}
