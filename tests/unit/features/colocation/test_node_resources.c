/* CPU normalization, amplification and NUMA zones, as control works them out. */
#include "features/colocation/plan/normalization.h"
#include "reclaim_world.h"

#define G INT64_C(1000000000)
#define XEON                                                                          \
    "'Xeon':{'baseRatio':1.5,'turboEnabledRatio':1.65,'hyperThreadEnabledRatio':1.0," \
    "'hyperThreadTurboEnabledRatio':1.1}"
#define FOR_GROUP_A "'nodeSelector':{'matchLabels':{'pool':'a'}}"
#define ENABLED(word) "'node.koordinator.sh/cpu-normalization-enabled':'" word "'"
#define RESOURCE(name, amount)                                                                   \
    "{'name':'" name "','capacity':'" amount "','allocatable':'" amount "','available':'" amount \
    "'}"
#define ZONE(id, cpu, memory) \
    "{'name':'node-" id       \
    "','type':'Node','resources':[" RESOURCE("cpu", cpu) "," RESOURCE("memory", memory) "]}"

static void set_config(struct world *world, enum colocation_config_key key, const char *text)
{
    struct error err;
    assert_int_equal(configure(world, key, text, NULL, &err), 0);
}

static void set_topology(struct world *world, const char *cpu, const char *zones)
{
    AUTO_FREE char *info = quoted(cpu);
    AUTO_JSON *object = test_json("{'metadata':{'annotations':{}},'zones':[%s]}", zones);
    json_object_set_new(json_at(object, "metadata", "annotations"), TOPOLOGY_CPU_INFO,
                        json_string(info));
    node_topology_free(world->topology);
    world->topology = node_topology_read(object);
}

TEST(the_ratio_follows_the_cpu_the_layers_and_the_label)
{
#define MODELS "'enable':true,'ratioModel':{" XEON "}"
#define CPU(more) "{'cpuModel':'Xeon'" more "}"
#define OWN(models) "{" MODELS ",'nodeConfigs':[{" FOR_GROUP_A ",'ratioModel':{" models "}}]}"
    static const struct {
        const char *config, *labels, *cpu;
        int32_t ratio;
        bool fails;
    } cases[] = {
        {"{" MODELS "}", "", CPU(""), 150, false},
        {"{" MODELS "}", "", CPU(",'turboEnabled':true"), 165, false},
        {"{" MODELS "}", "", CPU(",'hyperThreadEnabled':true"), 100, false},
        {"{" MODELS "}", "", CPU(",'hyperThreadEnabled':true,'turboEnabled':true"), 110, false},
        {"{" MODELS "}", "", "{'cpuModel':'other'}", RATIO_ABSENT, true},
        {"{" MODELS "}", "", "[", RATIO_ABSENT, true},
        {"{" MODELS ",'defaultRatio':1.236}", "", "{'cpuModel':'other'}", 124, false},
        {"{" MODELS "}", ENABLED("false"), CPU(""), RATIO_ABSENT, false},
        {"{'ratioModel':{" XEON "}}", ENABLED("True"), CPU(""), 150, false},
        {"{'ratioModel':{" XEON "}}", "", CPU(""), RATIO_ABSENT, false},
        {OWN("'Xeon':{'baseRatio':2}"), "'pool':'a'", CPU(""), 200, false},
        {OWN("'Xeon':{'baseRatio':2}"), "'pool':'b'", CPU(""), 150, false},
        {OWN("'Xeon':{'baseRatio':2}"), "'pool':'a'", CPU(",'turboEnabled':true"), 0, true},
        {OWN("'other':{'baseRatio':2}"), "'pool':'a'", CPU(""), 150, false},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(world) world = {0};
        set_config(&world, CONFIG_NORMALIZATION, cases[i].config);
        base(&world, "", cases[i].labels, "");
        set_topology(&world, cases[i].cpu, "");
        struct reclaim_result result = calculate(&world);
        assert_int_equal(result.ratios.normalization, cases[i].ratio);
        assert_int_equal(result.why_not_normalized != NULL, cases[i].fails);
        assert_int_equal(reclaim_is_due(&world.input, &result, 0), cases[i].ratio != 0);
    }
}

TEST(example_4_batch_cpu_is_multiplied_and_nothing_is_amplified_unasked)
{
    AUTO(world) world = {0};
    set_config(&world, CONFIG_NORMALIZATION, "{'enable':true,'defaultRatio':1.15}");
    base(&world, "{'enable':true,'memoryReclaimThresholdPercent':80}",
         "'node.koordinator.sh/cpu-reclaim-ratio':'0.58'", "");
    expect(&world, BATCH_CPU, 15910, 110165911143);
    set_topology(&world, "{}", "");
    expect(&world, BATCH_CPU, 18297, 110165911143);
    struct reclaim_result result = calculate(&world);
    AUTO_JSON *patch = reclaim_patch(&world.facts, &result);
    const json_t *annotations = json_at(patch, "metadata", "annotations");
    assert_string_equal(json_text_at(annotations, NODE_NORMALIZATION), "1.15");
    assert_string_equal(json_text_at(annotations, NODE_AMPLIFICATION), "{\"cpu\":1.15}");
    assert_null(json_at(annotations, NODE_RAW_ALLOCATABLE));
    assert_null(json_at(patch, "status", "allocatable", "cpu"));

    /* The agent divides quotas by the published ratio, so that one holds while the CPU is unknown.
     */
    world.facts.ratios = result.ratios;
    node_topology_free(MOVE(world.topology));
    expect(&world, BATCH_CPU, 18297, 110165911143);
    struct error err;
    assert_int_equal(reclaim_select("*,-CPUNormalization", &world.input.calculations, &err), 0);
    expect(&world, BATCH_CPU, 15910, 110165911143);
    world.input.calculations = ~0U;
    world.strategy.ratios.normalize = false;
    result = calculate(&world);
    assert_int_equal(result.ratios.normalization, RATIO_ONE);
    assert_int_equal(result.ratios.amplification[NATIVE_CPU], RATIO_ABSENT);
}

static void merge(json_t *object, json_t *patch)
{
    const char *key;
    json_t *value;
    json_object_foreach (patch, key, value) {
        if (json_is_null(value))
            json_object_del(object, key);
        else if (json_is_object(value) && json_at(object, key))
            merge(json_at(object, key), value);
        else
            json_object_set_new(object, key, json_deep_copy(value));
    }
}

/* A write of the Node's status, which passes the webhook if that is up. Takes `patch`. */
static void write_status(json_t *node, json_t *patch, bool has_webhook)
{
    merge(node, patch);
    json_decref(patch);
    if (has_webhook)
        node_amplify(node);
}

static void kubelet_reports(json_t *node, struct cpu_memory raw, bool has_webhook)
{
    json_t *patch = test_json("{'status':{'allocatable':{}}}");
    resource_list_set(json_at(patch, "status", "allocatable"), raw);
    write_status(node, patch, has_webhook);
}

/* Returns whether control wrote. */
static bool reconcile(struct world *world, json_t *node, bool has_webhook, int64_t age)
{
    struct error err;
    assert_int_equal(koord_node_facts_read(node, &world->facts, &err), 0);
    colocation_strategy_of_node(world->config, json_at(node, "metadata"), &world->strategy, NULL,
                                &err);
    world->input = (struct reclaim_input){&world->facts, &world->strategy, .calculations = ~0U};
    struct reclaim_result result = calculate(world);
    bool is_due = reclaim_is_due(&world->input, &result, age);
    if (is_due)
        write_status(node, reclaim_patch(&world->facts, &result), has_webhook);
    return is_due;
}

static json_t *plain_node(void)
{
    return test_json("{'metadata':{'labels':{'pool':'a'},'annotations':{}},'status':{'capacity':{"
                     "'cpu':'48','memory':'192Gi'},'allocatable':{'cpu':'40','memory':'100Gi'}}}");
}

static void expect_allocatable(const json_t *node, int64_t cpu, int64_t memory)
{
    struct cpu_memory amounts = cpu_memory_read(json_at(node, "status", "allocatable"));
    assert_int_equal(amounts.cpu, cpu);
    assert_int_equal(amounts.memory, memory);
}

TEST(amplification_follows_kubelet_and_is_undone)
{
    AUTO(world) world = {0};
    AUTO_JSON *node = plain_node();
    const json_t *annotations = json_at(node, "metadata", "annotations");
    set_config(&world, CONFIG_AMPLIFICATION, "{'resourceAmplificationRatio':{'cpu':2}}");
    assert_false(reconcile(&world, node, true, INT64_MAX));
    set_config(&world, CONFIG_AMPLIFICATION,
               "{'resourceAmplificationRatio':{'cpu':2,'memory':3},'nodeConfigs':[{" FOR_GROUP_A
               ",'enable':true,'resourceAmplificationRatio':{'memory':1.5}}]}");
    set_config(&world, CONFIG_NORMALIZATION, "{'enable':true,'defaultRatio':1.25}");
    set_topology(&world, "{}", "");
    assert_true(reconcile(&world, node, true, 0));
    assert_string_equal(json_text_at(annotations, NODE_AMPLIFICATION),
                        "{\"cpu\":2.50,\"memory\":1.50}");
    assert_string_equal(json_text_at(annotations, NODE_RAW_ALLOCATABLE),
                        "{\"cpu\":\"40\",\"memory\":\"104857600Ki\"}");
    expect_allocatable(node, 100000, 150 * GI);
    assert_false(reconcile(&world, node, true, INT64_MAX));
    assert_int_equal(world.facts.reserved.cpu, 8000); /* which batch-cpu must still leave */

    kubelet_reports(node, (struct cpu_memory){30000, 100 * GI}, true);
    expect_allocatable(node, 75000, 150 * GI);

    /* With no webhook the node offers kubelet's amounts, and control only tries now and then. */
    kubelet_reports(node, (struct cpu_memory){20000, 100 * GI}, false);
    assert_false(reconcile(&world, node, false, 29));
    assert_true(reconcile(&world, node, false, 30));
    expect_allocatable(node, 20000, 100 * GI);
    assert_true(reconcile(&world, node, true, 30));
    expect_allocatable(node, 50000, 150 * GI);

    set_config(&world, CONFIG_AMPLIFICATION, "");
    set_config(&world, CONFIG_NORMALIZATION, "");
    assert_true(reconcile(&world, node, false, 0));
    expect_allocatable(node, 20000, 100 * GI);
    assert_int_equal(json_object_size(annotations), 1);
    assert_string_equal(json_text_at(annotations, NODE_NORMALIZATION), "1.00");
}

TEST(a_node_that_koordinator_or_a_user_has_edited_is_not_amplified_twice)
{
    AUTO_JSON *node = test_json(
        "{'metadata':{'annotations':{'" NODE_AMPLIFICATION
        "':'{\\'cpu\\':3,\\'memory\\':1.10}','" NODE_RAW_ALLOCATABLE
        "':'{\\'cpu\\':\\'40\\',\\'memory\\':\\'1001\\'}'}},'status':{"
        "'capacity':{'cpu':'48','memory':'2000'},'allocatable':{'cpu':'80','memory':'1101100m'}}}");
    node_amplify(node);
    expect_allocatable(node, 120000, 1101);
}

TEST(a_second_webhook_that_multiplies_is_noticed)
{
    AUTO(world) world = {0};
    AUTO_JSON *node = plain_node();
    set_config(&world, CONFIG_AMPLIFICATION,
               "{'enable':true,'resourceAmplificationRatio':{'cpu':2}}");
    assert_true(reconcile(&world, node, true, 0));
    assert_false(reconcile(&world, node, true, 0));
    assert_false(world.facts.is_amplified_twice);

    /* Koordinator's is called after kerf's, and takes any new amount for kubelet's. */
    write_status(node,
                 test_json("{'metadata':{'annotations':{'" NODE_RAW_ALLOCATABLE
                           "':'{\\'cpu\\':\\'80\\'}'}},'status':{'allocatable':{'cpu':'160'}}}"),
                 false);
    reconcile(&world, node, true, 0);
    assert_true(world.facts.is_amplified_twice);
}

TEST(in_any_order_of_writes_a_node_offers_kubelets_amount_times_one_configured_ratio)
{
    for (uint64_t round = 1; round <= 100; round++) {
        uint64_t seed = round;
        AUTO(world) world = {0};
        AUTO_JSON *node = plain_node();
        struct cpu_memory raw = {40000, 100 * GI};
        int64_t halves = 2, written_halves = 2;
        for (int step = 0; step < 30; step++) {
            bool has_webhook = test_random(&seed, 4);
            unsigned what = test_random(&seed, 3);
            if (what == 0) {
                halves = 2 + test_random(&seed, 4);
                AUTO_FREE char *config =
                    xprintf("{'enable':true,'resourceAmplificationRatio':{'cpu':%.1f}}",
                            (double)halves / 2);
                set_config(&world, CONFIG_AMPLIFICATION, config);
            } else if (what == 1) {
                raw.cpu = 34000 + 1000L * test_random(&seed, 14);
                kubelet_reports(node, raw, has_webhook);
            } else {
                reconcile(&world, node, has_webhook, INT64_MAX);
                written_halves = halves;
                if (has_webhook)
                    expect_allocatable(node, raw.cpu * halves / 2, raw.memory);
            }
            int64_t cpu = cpu_memory_read(json_at(node, "status", "allocatable")).cpu;
            assert_true(cpu == raw.cpu || cpu == raw.cpu * written_halves / 2);
        }
    }
}

static void add_zoned_pod(struct world *world, const char *name, const char *qos, const char *zones)
{
    AUTO_JSON *pod = test_json(
        "{'metadata':{'uid':'%s','name':'%s','namespace':'ns','labels':{'" LABEL_QOS "':'%s'},"
        "'annotations':{'" POD_RESOURCE_STATUS "':'{\\'numaNodeResources\\':[%s]}'}},"
        "'spec':{'nodeName':'n'," ASKS("10", "10G") "}}",
        name, name, qos, zones);
    AUTO_FREE char *text = json_write(pod);
    struct error err;
    AUTO_JSON *masked = json_read(text, strlen(text), pod_mask, &err);
    ledger_put_pod(&world->ledger, pod_read(masked, test_settings()));
}

/* The node of Koordinator's tests of zones, whose figures the next test has. */
static void two_zones(struct world *world, const char *config, const char *qos, const char *zones)
{
    set_node(world, config,
             "'capacity':{'cpu':'100','memory':'120G'},'allocatable':{'cpu':'100','memory':'120G'}",
             "", "");
    set_topology(world, "{}", ZONE("0", "50", "62G") "," ZONE("1", "50", "58G"));
    add_zoned_pod(world, "pinned", qos, zones);
    add_pod(world, "prod", "", "'priority':9999," ASKS("10", "10G"));
    add_pod(world, "batch", "BE", ASKS("10", "10G"));
    add_pod(world, "mid", "BE", "'priority':7000," ASKS("20", "40G"));
    // clang-format off
    set_metric(world,
        "'nodeMetric':{'nodeUsage':" USE("50", "55G") ",'systemUsage':" USE("7", "12G") "},"
        "'podsMetric':[" POD_USE("pinned", "5", "5G") "}," POD_USE("prod", "6", "6G") "},"
        POD_USE("batch", "10", "10G") "}," POD_USE("mid", "22", "22G") "}]");
    // clang-format on
}

static void expect_zones(struct world *world, struct cpu_memory first, struct cpu_memory second)
{
    struct cpu_memory batch[MAX_ZONES], wanted[] = {first, second};
    calculate(world);
    assert_true(reclaim_calculate_zones(&world->input, batch));
    for (size_t i = 0; i < LENGTH(wanted); i++) {
        assert_int_equal(batch[i].cpu, wanted[i].cpu);
        assert_int_equal(batch[i].memory, wanted[i].memory);
    }
}

#define AT_65 "{'enable':true,'cpuReclaimThresholdPercent':65"
#define ON_ZONE(id) "{\\'node\\':" #id "}"

TEST(a_pod_counts_on_its_own_zones_or_evenly)
{
    AUTO(world) world = {0};
    two_zones(&world, AT_65 "}", "LS", ON_ZONE(0));
    expect(&world, BATCH_CPU, 25000, 33 * G);
    expect_zones(&world, (struct cpu_memory){10000, 153 * G / 10},
                 (struct cpu_memory){15000, 177 * G / 10});
    two_zones(&world, AT_65 ",'memoryCalculatePolicy':'request'}", "LSE", ON_ZONE(0));
    expect(&world, BATCH_CPU, 20000, 18 * G);
    expect_zones(&world, (struct cpu_memory){5000, 53 * G / 10},
                 (struct cpu_memory){15000, 127 * G / 10});

    static const char *const even[] = {"", ON_ZONE(0) "," ON_ZONE(1), ON_ZONE(7), ON_ZONE(-1), "}"};
    set_config(&world, CONFIG_NORMALIZATION, "{'enable':true,'defaultRatio':1.2}");
    for (size_t i = 0; i < LENGTH(even); i++) {
        two_zones(&world, AT_65 "}", "LS", even[i]);
        expect_zones(&world, (struct cpu_memory){15000, 178 * G / 10},
                     (struct cpu_memory){15000, 152 * G / 10});
    }
}

TEST(zones_are_written_when_due_and_keep_what_others_wrote)
{
    AUTO(world) world = {0};
    two_zones(&world, AT_65 "}", "LS", "");
    AUTO_JSON *object = test_json(
        "{'metadata':{'resourceVersion':'7'},'zones':[" ZONE("0", "50", "62G") ",{'name':'node-1',"
                                                                               "'costs':[1]}]}");
    AUTO_JSON *before = json_deep_copy(json_array_get(json_at(object, "zones"), 0));
    struct cpu_memory batch[MAX_ZONES] = {{1000, 2000}, {0, 0}};
    AUTO_JSON *patch = node_topology_patch(object, batch);
    assert_string_equal(json_text_at(patch, "metadata", "resourceVersion"), "7");
    assert_non_null(json_at(json_array_get(json_at(patch, "zones"), 1), "costs"));
    AUTO_JSON *wanted = test_json(
        "[" RESOURCE("cpu", "50") "," RESOURCE("kubernetes.io/batch-cpu", "1000") "," RESOURCE(
            "kubernetes.io/batch-memory", "2000") "," RESOURCE("memory", "62G") "]");
    assert_true(
        json_equal(json_at(json_array_get(json_at(patch, "zones"), 0), "resources"), wanted));

    node_topology_free(world.topology);
    world.topology = node_topology_read(patch);
    calculate(&world);
    assert_false(reclaim_zones_are_due(&world.input, batch, INT64_MAX));
    batch[0].cpu = 1100;
    assert_false(reclaim_zones_are_due(&world.input, batch, 300));
    assert_true(reclaim_zones_are_due(&world.input, batch, 301));
    batch[0].cpu = 1101;
    assert_true(reclaim_zones_are_due(&world.input, batch, 0));

    world.input.now += 901;
    assert_true(reclaim_calculate_zones(&world.input, batch));
    AUTO_JSON *withdrawn = node_topology_patch(patch, batch);
    assert_true(json_equal(json_array_get(json_at(withdrawn, "zones"), 0), before));
    world.input.unconfigured = true;
    assert_false(reclaim_calculate_zones(&world.input, batch));
}

TEST(whatever_has_no_effect_is_noted)
{
#define TOP(keys) CONFIG_THRESHOLDS, "{'clusterStrategy':{" keys "}}"
    static const struct {
        enum colocation_config_key key;
        const char *config, *notes;
    } cases[] = {
        {CONFIG_COLOCATION, "{" FOR_GROUP_A ",'name':'n'}", "nodeSelector; name \"n\""},
        {CONFIG_COLOCATION, "{'policy':'cfsQuota'}", "policy \"cfsQuota\""},
        {CONFIG_COLOCATION, "{'metricAggregatePolicy':{'duration':['5m']}}", "duration"},
        {CONFIG_COLOCATION, "{'nodeConfigs':[{" FOR_GROUP_A ",'nodeConfigs':[]}]}", "nodeConfigs"},
        {CONFIG_COLOCATION, "{'nodeConfigs':[{'enable':true}]}",
         "all of nodeConfigs[0] (with no nodeSelector it matches no node)"},
        {CONFIG_THRESHOLDS, "{'nodeConfigs':[]}", "nodeConfigs"},
        {TOP("'cpuSuppressPolicy':'cfsQuota'"), ""},
        {TOP("'cpuEvictThresholdPercent':80"),
         "cpuEvictThresholdPercent (CPUEvict needs evictEnabledPriorityThreshold)"},
        {CONFIG_THRESHOLDS,
         "{'clusterStrategy':{'cpuEvictThresholdPercent':80},'nodeStrategies':[{" FOR_GROUP_A
         ",'evictEnabledPriorityThreshold':-1}]}",
         ""},
        {TOP("'cpuEvictBESatisfactionLowerPercent':61"),
         "cpuEvictBESatisfactionLowerPercent (must be an integer between 1 and 60); "
         "cpuEvictBESatisfactionLowerPercent (BECPUEvict needs valid values)"},
        {TOP("'allocatableEvictPriorityThreshold':1"),
         "allocatableEvictPriorityThreshold (MemoryAllocatableEvict needs a threshold, and a lower "
         "percent below it)"},
        {CONFIG_NORMALIZATION, "{'ratioModel':{'m':{'ratio':2}}}", "ratio in ratioModel"},
        {CONFIG_NORMALIZATION,
         "{'nodeConfigs':[{" FOR_GROUP_A ",'ratioModel':{'m':{'baseRatio':10}}}]}",
         "all of nodeConfigs[0] (ratioModel: m: baseRatio: must be a number between 1 and 5)"},
        {CONFIG_AMPLIFICATION, "{'resourceAmplificationRatio':{'cpu':2,'nvidia.com/gpu':2}}",
         "nvidia.com/gpu in resourceAmplificationRatio"},
    };
    AUTO(world) world = {0};
    struct error err;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(strings) notes = {0};
        AUTO(buf) joined = {0};
        assert_int_equal(configure(&world, cases[i].key, cases[i].config, &notes, &err), 0);
        for (size_t n = 0; n < notes.count; n++)
            buf_join(&joined, "; ", notes.items[n]);
        assert_string_equal(buf_text(&joined), cases[i].notes);
    }
    assert_int_equal(configure(&world, CONFIG_AMPLIFICATION,
                               "{'resourceAmplificationRatio':{'cpu':0.9}}", NULL, &err),
                     -1);
    assert_contains(err.text,
                    "resourceAmplificationRatio: cpu: must be a number between 1 and 100");

    AUTO(strings) notes = {0};
    AUTO_JSON *config_map = test_json("{'data':{'cpu-burst-config':'{}','system-config':' ',"
                                      "'cpu-normalization-config':'{}'},'binaryData':{'b':''}}");
    colocation_config_note_others(config_map, &notes);
    AUTO_JSON *metadata = test_json("{'labels':{" ENABLED("yes") "},'annotations':{'" NODE_STRATEGY
                                                                 "':'{\\'typo\\':1}'}}");
    struct colocation_layers none[N_CONFIG_KEYS] = {0};
    assert_int_equal(colocation_strategy_of_node(none, metadata, &world.strategy, &notes, &err), 0);
    assert_int_equal(notes.count, 4);
    assert_string_equal(notes.items[0], "cpu-burst-config");
    assert_string_equal(notes.items[1], "b in binaryData");
    assert_string_equal(notes.items[2], "typo");
    assert_contains(notes.items[3], "neither true nor false");
}

TEST(a_bad_threshold_of_eviction_switches_only_its_own_policy_off)
{
    AUTO(world) world = {0};
    set_config(&world, CONFIG_THRESHOLDS,
               "{'clusterStrategy':{'cpuSuppressThresholdPercent':50,'cpuEvictThresholdPercent':80,"
               "'cpuEvictLowerPercent':'70','evictEnabledPriorityThreshold':-1}}");
    base(&world, ON, "", "");
    AUTO_FREE char *text = qos_policy_encode(&world.strategy.qos_policy);
    struct qos_policy read = qos_policy_decode(text);
    assert_memory_equal(&read, &world.strategy.qos_policy, sizeof read);
    assert_int_equal(read.suppress, 50);
    assert_int_equal(eviction_policies_on(&read.evictions),
                     POLICY_BIT(BE_MEMORY_EVICT) | POLICY_BIT(MEMORY_EVICT));
}

RUN_TESTS(T(the_ratio_follows_the_cpu_the_layers_and_the_label),
          T(example_4_batch_cpu_is_multiplied_and_nothing_is_amplified_unasked),
          T(amplification_follows_kubelet_and_is_undone),
          T(a_node_that_koordinator_or_a_user_has_edited_is_not_amplified_twice),
          T(a_second_webhook_that_multiplies_is_noticed),
          T(in_any_order_of_writes_a_node_offers_kubelets_amount_times_one_configured_ratio),
          T(a_pod_counts_on_its_own_zones_or_evenly),
          T(zones_are_written_when_due_and_keep_what_others_wrote),
          T(whatever_has_no_effect_is_noted),
          T(a_bad_threshold_of_eviction_switches_only_its_own_policy_off))
