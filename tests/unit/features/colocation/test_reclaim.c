/* The resources that a node publishes, from its objects as the API server would send them. */
#include "reclaim_world.h"

TEST(example_1_the_defaults)
{
    AUTO(world) world = {0};
    base(&world, ON, "", "");
    expect(&world, BATCH_CPU, 17350, 79242146612);
    expect(&world, MID_CPU, 0, 0);
}

/* Koordinator leaves the unmeasured pod out, and gets 14600 and 74947179316. */
TEST(example_2_an_unmeasured_pod_counts_as_its_request_under_max_usage_request)
{
    AUTO(world) world = {0};
#define BOTH                                                                          \
    "{'enable':true,'cpuCalculatePolicy':'maxUsageRequest','memoryCalculatePolicy':'" \
    "maxUsageRequest'"
    base(&world, BOTH "}", "", "");
    expect(&world, BATCH_CPU, 14600 - 2000, 74947179316 - 8 * GI);
    base(&world, BOTH ",'batchMemoryThresholdPercent':35}", "", "");
    ledger_remove_pod(&world.ledger, "fresh");
    expect(&world, BATCH_CPU, 14600, 72155450572);
}

TEST(example_3_requests_a_reservation_and_another_allocator)
{
    AUTO(world) world = {0};
    base(&world, "{'enable':true,'memoryCalculatePolicy':'request'}", "",
         "'node.koordinator.sh/reservation':{'resources':{'cpu':'5','memory':'6Gi'},"
         "'reservedCPUs':'0-2,1'},"
         "'node.koordinator.sh/thirdPartyAllocations':{'allocations':[{'priority':'koord-batch',"
         "'resources':{'kubernetes.io/batch-cpu':2500,'kubernetes.io/batch-memory':'10Gi'}},"
         "{'priority':'koord-mid','resources':{'kubernetes.io/batch-cpu':'9'}}]}");
    expect(&world, BATCH_CPU, 13350, 56693568308);
    struct reclaim_result result = calculate(&world);
    AUTO_JSON *patch = reclaim_patch(&world.facts, &result);
    assert_string_equal(json_text_at(patch, "metadata", "annotations", NODE_ORIGIN),
                        "{\"resources\":{\"kubernetes.io/batch-cpu\":\"15850\","
                        "\"kubernetes.io/batch-memory\":\"67430986548\"}}");
    assert_string_equal(json_text_at(patch, "status", "capacity", "kubernetes.io/batch-cpu"),
                        "13350");
}

TEST(example_4_each_layer_wins_over_the_last)
{
    AUTO(world) world = {0};
    base(&world,
         "\xef\xbb\xbf{'ENABLE':true,\r\n'degradeTimeMinutes':null,'nodeConfigs':["
         "{'enable':false},{'nodeSelector':{'matchLabels':{'a':'x'}},'enable':false},"
         "{'nodeSelector':{'matchLabels':{'a':'b'}},'cpuReclaimThresholdPercent':75,"
         "'memoryReclaimThresholdPercent':75,'degradeTimeMinutes':7},"
         "{'nodeSelector':{},'enable':false}]}",
         "'a':'b','node.koordinator.sh/cpu-reclaim-ratio':'0.58',"
         "'node.koordinator.sh/memory-reclaim-ratio':'NaN'",
         "'" NODE_STRATEGY "':{'memoryReclaimThresholdPercent':80}");
    assert_int_equal(world.strategy.reclaim[NATIVE_CPU], 57);
    assert_int_equal(world.strategy.degrade_minutes, 7);
    expect(&world, BATCH_CPU, 15910, 110165911143);
    assert_int_equal(percent_of(48000, 100 - 71), 13919);

    base(&world, "{'nodeConfigs':[{'nodeSelector':{},'enable':true}]}", "", "");
    expect(&world, BATCH_CPU, ABSENT, ABSENT);
}

TEST(example_5_mid)
{
    AUTO(world) world = {0};
#define MID "{'enable':true,'midUnallocatedPercent':30,'midMemoryThresholdPercent':25"
    base(&world, MID "}", "", "");
    base_metric(&world, "3250m", ",'prodReclaimableMetric':{'resource':" USE("5200m", "9Gi") "}");
    expect(&world, MID_CPU, 14950, 51539607552);
    base(&world, MID ",'midReclaimMode':'static','midStaticCPUReservedPercent':15}",
         "'node.koordinator.sh/mid-static-memory-reserved-ratio':'0.15'", "");
    expect(&world, MID_CPU, 7200, 30923764531);
}

static void set_devices(struct world *world, const char *vendor)
{
#define GPU(health)                                                                   \
    "{'type':'gpu','health':" health ",'resources':{'koordinator.sh/gpu-core':'100'," \
    "'koordinator.sh/gpu-memory-ratio':100,'koordinator.sh/gpu-memory':'24564Mi'}},"
#define RDMA "{'type':'rdma','health':true},"
    AUTO_JSON *device = test_json(
        "{'metadata':{'labels':{'node.koordinator.sh/gpu-vendor':'%s'}},'spec':{'devices':[" GPU(
            "true") GPU("true") GPU("false") GPU("true") RDMA RDMA RDMA
        "{'type':'fpga','health':true}]}}",
        vendor);
    koord_device_totals_free(world->devices);
    world->devices = koord_device_totals_read(device);
}

TEST(example_6_devices_are_offered_with_colocation_off)
{
    AUTO(world) world = {0};
    base(&world, "", "", "");
    set_devices(&world, "nvidia");
    expect(&world, KOORD_GPU, 300, ABSENT);
    world.input.publish_gpu_shared = true;
    expect(&world, KOORD_GPU, 300, 300);
    expect(&world, KOORD_GPU_CORE, 300, 77271662592);
    expect(&world, KOORD_GPU_RATIO, 300, ABSENT);
    expect(&world, NPU_DVPP, ABSENT, 300);
    assert_string_equal(calculate(&world).labels[GPU_VENDOR], "nvidia");
    set_devices(&world, "other");
    expect(&world, KOORD_GPU, ABSENT, 300);
}

TEST(example_7_what_is_worth_a_write)
{
    AUTO(world) world = {0};
    base(&world, ON, "", "");
    assert_true(publish(&world, INT64_MAX));
    struct koord_node_facts written = world.facts;
    base_metric(&world, "4985m", "");
    assert_false(publish(&world, 100));
    assert_false(publish(&world, 300));
    assert_true(publish(&world, 301));
    assert_int_equal(world.facts.published[BATCH_CPU], 15615);
    world.facts = written;
    base_metric(&world, "4986m", "");
    assert_true(publish(&world, 100));
    assert_int_equal(world.facts.published[BATCH_CPU], 15614);
    world.input.now = NOW + 900;
    assert_false(publish(&world, 100));
    world.input.now++;
    assert_true(publish(&world, 100));
    expect(&world, BATCH_CPU, ABSENT, ABSENT);
    expect(&world, MID_CPU, ABSENT, ABSENT);
}

#define HUNDRED(allocatable)                                                                    \
    "'capacity':{'cpu':'100','memory':'1Ti'},'allocatable':{'cpu':'" allocatable "','memory':'" \
    "1Ti'}"
#define SYSTEM_AND_OWNER \
    "'nodeMetric':{'systemUsage':" USE("5", "0") "},'podsMetric':[" POD_USE("prod", "20", "0") "}"

TEST(r1_a_new_pod_counts_once_by_request_and_then_by_use)
{
    AUTO(world) world = {0};
    set_node(&world, ON, HUNDRED("100"), "", "");
    add_pod(&world, "prod", "LS", ASKS("30", "0"));
    set_metric(&world, SYSTEM_AND_OWNER "]");
    assert_int_equal(calculate(&world).amounts[BATCH_CPU], 35000);
    add_pod(&world, "new", "LS", ASKS("10", "0"));
    assert_int_equal(calculate(&world).amounts[BATCH_CPU], 25000);
    set_metric(&world, SYSTEM_AND_OWNER ",{'namespace':'ns','name':'new','podUsage':{}}]");
    assert_int_equal(calculate(&world).amounts[BATCH_CPU], 25000);
    set_metric(&world, SYSTEM_AND_OWNER "," POD_USE("new", "2", "0") "}]");
    assert_int_equal(calculate(&world).amounts[BATCH_CPU], 33000);
    add_pod(&world, "huge", "LS", ASKS("90", "9Ti"));
    expect(&world, BATCH_CPU, 0, 0);
}

TEST(r2_the_largest_reservation_counts_and_bad_data_offers_nothing)
{
    AUTO(world) world = {0};
    set_node(&world, ON, HUNDRED("92"), "", "'node.koordinator.sh/reservation':" USE("4", "0"));
    set_metric(&world, SYSTEM_AND_OWNER "]");
    assert_int_equal(calculate(&world).amounts[BATCH_CPU], 32000);
    static const char *const bad[] = {
        SYSTEM_AND_OWNER "],'updateTime':'2027-01-15T08:44:59.5+01:00'",
        SYSTEM_AND_OWNER "],'updateTime':'yesterday'",
        SYSTEM_AND_OWNER "," POD_USE("x", "-1", "0") "}]",
        SYSTEM_AND_OWNER "," POD_USE("x", "1", "lots") "}]",
        "'podsMetric':[]",
        "'nodeMetric':{'nodeUsage':" USE("1", "1") ",'systemUsage':{}}",
        "'nodeMetric':{'nodeUsage':{},'systemUsage':{'resources':{}}}",
    };
    for (size_t i = 0; i < LENGTH(bad); i++) {
        set_metric(&world, bad[i]);
        expect(&world, BATCH_CPU, ABSENT, ABSENT);
    }
    set_metric(&world, SYSTEM_AND_OWNER "],'updateTime':'2027-01-15T08:45:00+01:00'");
    assert_int_equal(calculate(&world).amounts[BATCH_CPU], 32000);
    world.input.agent_is_gone = true;
    expect(&world, BATCH_CPU, ABSENT, ABSENT);
}

TEST(r3_steady_inputs_cause_no_write_and_a_lost_device_leaves_no_ghost)
{
    AUTO(world) world = {0};
    base(&world, ON, "'node.koordinator.sh/gpu-vendor':'nvidia'", "");
    set_devices(&world, "nvidia");
    assert_true(publish(&world, INT64_MAX));
    for (int age = 0; age < 1000; age += 10)
        assert_false(publish(&world, age));
    expect(&world, KOORD_GPU_CORE, 300, 77271662592);
    world.facts.published[BATCH_CPU] = UNEVEN;
    assert_true(publish(&world, 1));
    koord_device_totals_free(MOVE(world.devices));
    assert_true(publish(&world, 1));
    for (size_t i = KOORD_GPU; i < N_KOORD_RESOURCES; i++)
        assert_int_equal(world.facts.published[i], ABSENT);
    world.facts.published[NPU_CORE] = 8; /* from Huawei's own plugin */
    assert_false(publish(&world, 1));
}

TEST(calculations_can_be_left_out_and_then_touch_nothing)
{
    AUTO(world) world = {0};
    struct error err;
    base(&world, ON, "", "");
    world.facts.published[MID_CPU] = 7;
    assert_int_equal(reclaim_select("-MidResource, MidResource,*", &world.input.calculations, &err),
                     0);
    expect(&world, MID_CPU, 7, ABSENT);
    expect(&world, BATCH_CPU, 17350, 79242146612);
    assert_int_equal(
        reclaim_select("MidResource,CPUNormalization", &world.input.calculations, &err), 0);
    expect(&world, BATCH_CPU, ABSENT, ABSENT);
    world.input.unconfigured = true;
    assert_false(publish(&world, INT64_MAX));
    assert_int_equal(reclaim_select("Batch", &world.input.calculations, &err), -1);
    assert_contains(err.text, "\"Batch\" is none of *, CPUNormalization");
}

TEST(an_invalid_config_names_its_key)
{
    static const struct {
        enum colocation_config_key key;
        const char *text, *message;
    } cases[] = {
        {0, "{'cpuReclaimThresholdPercent':'60'}",
         "cpuReclaimThresholdPercent: must be an integer"},
        {0, "{'degradetimeminutes':60.5}", "degradeTimeMinutes: must be"},
        {0, "{'midCPUThresholdPercent':101}",
         "midCPUThresholdPercent: must be an integer between 0 and 100"},
        {0, "{'resourceDiffThreshold':0}", "resourceDiffThreshold: must be a number above 0"},
        {0, "{'enable':'true'}", "enable: must be true or false"},
        {0, "{'metricAggregatePolicy':{'durations':['5']}}", "metricAggregatePolicy: must be"},
        {0, "{'nodeConfigs':[{},{'enable':1}]}", "nodeConfigs[1]: enable"},
        {0, "{'nodeConfigs':[{'nodeSelector':{'pool':'a'}}]}", "nodeConfigs[0]: nodeSelector"},
        {0, "{'nodeConfigs':{}}", "nodeConfigs: expected a list"},
        {0, "[]", "expected an object"},
        {0, "{'enable':true,}", "JSON"},
        {1, "{'clusterStrategy':{'memoryEvictLowerPercent':70}}",
         "clusterStrategy: memoryEvictLowerPercent"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(world) world = {0};
        struct error err;
        assert_int_equal(configure(&world, cases[i].key, cases[i].text, NULL, &err), -1);
        assert_contains(err.text, cases[i].message);
    }
}

TEST(the_qos_policy_is_on_wherever_lending_is_and_what_has_no_effect_is_noted)
{
    AUTO(world) world = {0};
    AUTO(strings) notes = {0};
    struct error err;
    assert_int_equal(configure(&world, CONFIG_THRESHOLDS,
                               "{'clusterStrategy':{'enable':false,'cpuSuppressPolicy':'cpuset'},"
                               "'nodeStrategies':[{'nodeSelector':{'matchLabels':{'a':'b'}},"
                               "'enable':true,'cpuSuppressThresholdPercent':50},"
                               "{'nodeSelector':{},'memoryEvictThresholdPercent':101}]}",
                               &notes, &err),
                     0);
    assert_int_equal(notes.count, 2);
    assert_string_equal(notes.items[0], "cpuSuppressPolicy \"cpuset\"");
    assert_contains(notes.items[1], "nodeStrategies[1] (memoryEvictThresholdPercent: must be");
    base(&world, "", "", "");
    assert_null(qos_policy_encode(&world.strategy.qos_policy));
    base(&world, ON, "", "");
    assert_true(world.strategy.qos_policy.enable && world.strategy.qos_policy.evict == 70);
    assert_false(qos_policy_protects(&world.strategy.qos_policy));
    AUTO_FREE char *off = qos_policy_encode(&world.strategy.qos_policy);
    struct qos_policy limits_only = qos_policy_decode(off);
    assert_memory_equal(&limits_only, &world.strategy.qos_policy, sizeof limits_only);
    base(&world, ON, "'a':'b'", "");
    assert_true(qos_policy_protects(&world.strategy.qos_policy));
    base(&world, "", "'a':'b'", "");
    assert_true(world.strategy.qos_policy.enable && world.strategy.qos_policy.suppress == 50);

    /* What is written must read back the same, or it would be written for ever. */
    base(&world,
         "{'enable':true,'metricAggregatePolicy':{'durations':['1h30m','1.5s']},"
         "'metricMemoryCollectPolicy':'usageWithPageCache'}",
         "'a':'b'", "");
    assert_int_equal(world.strategy.collect.durations[0], 5400);
    AUTO_FREE char *text = qos_policy_encode(&world.strategy.qos_policy);
    AUTO_JSON *object = collect_policy_encode(&world.strategy.collect);
    struct qos_policy qos_policy = qos_policy_decode(text);
    struct collect_policy collect = collect_policy_decode(object);
    assert_memory_equal(&qos_policy, &world.strategy.qos_policy, sizeof qos_policy);
    assert_memory_equal(&collect, &world.strategy.collect, sizeof collect);
}

/* Whatever the policy: the owners' usage and the batch amount together stay under the threshold. */
TEST(more_owners_never_raise_the_offer)
{
    static const char *const policies[] = {"usage", "maxUsageRequest", "request"};
    for (uint64_t run = 1, seed = 1; run <= 60; run++) {
        AUTO(world) world = {0};
        AUTO(buf) status = {0};
        unsigned percent = test_random(&seed, 100);
        AUTO_FREE char *config =
            xprintf("{'enable':true,'cpuReclaimThresholdPercent':%u,'cpuCalculatePolicy':'%s',"
                    "'memoryCalculatePolicy':'%s'}",
                    percent, policies[run % 2], policies[run % 3]);
        set_node(&world, config, HUNDRED("99"), "", "");
        buf_printf(&status, SYSTEM_AND_OWNER);
        struct cpu_memory last = {INT64_MAX, INT64_MAX};
        for (unsigned i = 0, used = 25000; i < 20; i++) {
            AUTO_FREE char *name = xprintf("p%u", i);
            AUTO_FREE char *spec =
                xprintf(ASKS("%um", "%uGi"), 1 + test_random(&seed, 4000), test_random(&seed, 40));
            unsigned cpu = test_random(&seed, 2) * test_random(&seed, 4000);
            add_pod(&world, name, "LS", spec);
            if (cpu)
                buf_printf(&status, "," POD_USE("%s", "%um", "%uMi") "}", name, cpu, cpu);
            used += cpu;
            AUTO_FREE char *closed = xprintf("%s]", status.data);
            set_metric(&world, closed);
            struct cpu_memory now = calculate(&world).origin;
            assert_in_range(now.cpu, 0, min64(last.cpu, max64(percent * 1000L + 1 - used, 0)));
            assert_in_range(now.memory, 0, last.memory);
            last = now;
        }
    }
}

RUN_TESTS(T(example_1_the_defaults),
          T(example_2_an_unmeasured_pod_counts_as_its_request_under_max_usage_request),
          T(example_3_requests_a_reservation_and_another_allocator),
          T(example_4_each_layer_wins_over_the_last), T(example_5_mid),
          T(example_6_devices_are_offered_with_colocation_off), T(example_7_what_is_worth_a_write),
          T(r1_a_new_pod_counts_once_by_request_and_then_by_use),
          T(r2_the_largest_reservation_counts_and_bad_data_offers_nothing),
          T(r3_steady_inputs_cause_no_write_and_a_lost_device_leaves_no_ghost),
          T(calculations_can_be_left_out_and_then_touch_nothing),
          T(an_invalid_config_names_its_key),
          T(the_qos_policy_is_on_wherever_lending_is_and_what_has_no_effect_is_noted),
          T(more_owners_never_raise_the_offer))
