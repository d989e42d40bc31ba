/* The policies of eviction. The figures of the first three tests are those of koordlet's tests. */
#include "host_tree.h"

#define SATISFACTION \
    "'cpuEvictBESatisfactionLowerPercent':30,'cpuEvictBESatisfactionUpperPercent':40"
#define CPU_USAGE "'cpuEvictThresholdPercent':80,'evictEnabledPriorityThreshold':7999"
#define ALLOCATION                                                                   \
    "'cpuAllocatableEvictThresholdPercent':80,'cpuAllocatableEvictLowerPercent':70," \
    "'memoryAllocatableEvictThresholdPercent':80,'memoryAllocatableEvictLowerPercent':70"
#define UP_TO(priority) ",'allocatableEvictPriorityThreshold':" #priority
#define OPTS_IN "'koordinator.sh/eviction-enabled':'true'"
#define IS_BE "'" LABEL_QOS "':'BE'"

static struct qos_policy policy_of(const char *keys)
{
    AUTO_JSON *object = test_json("{%s}", keys);
    AUTO_FREE char *text = json_write(object);
    return qos_policy_decode(text);
}

static struct eviction_node node_with(const struct qos_policy *policy)
{
    return (struct eviction_node){.policy = policy,
                                  .policies = eviction_policies_on(&policy->evictions),
                                  .cpu_capacity = 100000,
                                  .memory_total = 100 * GI,
                                  .published = {100000, 100 * GI, 100000, 100 * GI},
                                  .knows_cpu = true};
}

TEST(satisfaction_frees_the_lesser_of_what_the_mean_and_the_latest_sample_need)
{
#define AT_HALF SATISFACTION ",'cpuEvictBEUsageThresholdPercent':50"
#define BY_ALLOCATABLE AT_HALF ",'cpuEvictPolicy':'evictByAllocatable'"
    static const struct {
        const char *keys;
        double mean[3], latest[3]; /* used, limit, requested */
        int64_t published, freed;
    } cases[] = {
        {SATISFACTION, {20000, 0, 0}, {0}, 30000, 0},
        {SATISFACTION, {19000, 20000, 0}, {19000, 20000, 0}, 30000, 0},
        {SATISFACTION, {19000, 20000, 40000}, {19000, 20000, 40000}, 30000, 0},
        {SATISFACTION, {9500, 10000, 50000}, {0}, 30000, 0},
        {SATISFACTION, {9500, 10000, 50000}, {5000, 10000, 50000}, 30000, 0},
        {SATISFACTION, {9500, 10000, 50000}, {13000, 14000, 50000}, 30000, 6000},
        {SATISFACTION, {12000, 13000, 50000}, {10000, 11000, 50000}, 30000, 7000},
        {SATISFACTION, {0, 500, 50000}, {0, 500, 50000}, 30000, 19500},
        {AT_HALF, {6000, 10000, 50000}, {8000, 14000, 50000}, 30000, 6000},
        {AT_HALF, {6000, 10000, 50000}, {4000, 10000, 50000}, 8000, 0},
        {BY_ALLOCATABLE, {6000, 10000, 50000}, {4000, 10000, 50000}, 8000, 12000},
        {BY_ALLOCATABLE, {6000, 10000, 50000}, {4000, 10000, 50000}, 0, 19999},
        {BY_ALLOCATABLE, {6000, 10000, 50000}, {4000, 10000, 50000}, ABSENT, 0},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct qos_policy policy = policy_of(cases[i].keys);
        struct eviction_node node = node_with(&policy);
        const double *mean = cases[i].mean, *latest = cases[i].latest;
        node.mean = (struct cpu_pressure){0, mean[0], mean[1], mean[2]};
        node.latest = (struct cpu_pressure){0, latest[0], latest[1], latest[2]};
        node.published[BATCH_CPU] = cases[i].published;
        assert_int_equal(eviction_cpu_for_satisfaction(&node), cases[i].freed);
    }
}

TEST(usage_is_brought_down_to_the_lower_percent)
{
    struct qos_policy policy = policy_of(CPU_USAGE);
    struct eviction_node node = node_with(&policy);
    node.mean.node = 81000;
    assert_int_equal(eviction_cpu_for_usage(&node), 3000);
    policy = policy_of(CPU_USAGE ",'cpuEvictLowerPercent':70");
    assert_int_equal(eviction_cpu_for_usage(&node), 11000);
    node.mean.node = 79999;
    assert_int_equal(eviction_cpu_for_usage(&node), 0);
}

TEST(requests_are_brought_down_to_the_lower_percent_of_allocatable)
{
    struct qos_policy policy = policy_of(ALLOCATION UP_TO(7999));
    struct eviction_node node = node_with(&policy);
    assert_int_equal(eviction_excess_requests(&node, BATCH_CPU, 80000), 0);
    assert_int_equal(eviction_excess_requests(&node, BATCH_CPU, 85000), 15000);
    assert_int_equal(eviction_excess_requests(&node, MID_CPU, 85000), 15000);
    assert_int_equal(eviction_excess_requests(&node, BATCH_MEMORY, 50 * GI), 0);
    assert_int_equal(eviction_excess_requests(&node, MID_MEMORY, 85 * GI), 16106127360);
    node.published[BATCH_CPU] = 0;
    assert_int_equal(eviction_excess_requests(&node, BATCH_CPU, 85000), 85000);
    node.published[BATCH_CPU] = ABSENT; /* koordlet evicts them all */
    assert_int_equal(eviction_excess_requests(&node, BATCH_CPU, 85000), 0);
}

static struct eviction_pod pod_of(const char *name, const char *labels, const char *annotations,
                                  int priority, const char *resource, int64_t request, int64_t used)
{
    AUTO_JSON *object = test_json(
        "{'metadata':{'labels':{%s},'annotations':{%s}},'spec':{'priority':%d,'containers':[{"
        "'resources':{'requests':{'kubernetes.io/%s':'%" PRId64 "'}}}]}}",
        labels, annotations, priority, resource, request);
    return (struct eviction_pod){
        .name = name, .traits = eviction_traits_read(object), .used = {used, used}};
}

/* `victims` has one letter for each, in alphabetical order. The pods are left as they were. */
static void expect_victims(const struct eviction_node *node, const struct eviction_pod *given,
                           size_t count, const char *victims)
{
    AUTO_FREE struct eviction_pod *pods = xcalloc(count, sizeof *pods);
    memcpy(pods, given, count * sizeof *pods);
    eviction_choose(node, pods, count);
    AUTO(buf) chosen = {0};
    for (int letter = 'a'; letter <= 'z'; letter++)
        for (size_t i = 0; i < count; i++)
            if (*pods[i].name == letter && pods[i].stage == EVICTION_CHOSEN)
                buf_printf(&chosen, "%c", letter);
    assert_string_equal(buf_text(&chosen), victims);
}

TEST(satisfaction_takes_be_pods_by_priority_and_then_the_busiest)
{
    struct eviction_pod pods[] = {
        pod_of("a", IS_BE, "", 100, "batch-cpu", 16000, 3000),
        pod_of("b", IS_BE, "", 100, "batch-cpu", 16000, 4000),
        pod_of("c", IS_BE, "", 10, "batch-cpu", 16000, 1000),
        pod_of("d", IS_BE, "'koordinator.sh/eviction-policy':'[\\'CPUEvict\\']'", 1, "batch-cpu",
               2000, 1000),
        pod_of("e", IS_BE, "", 1, "batch-cpu", 0, 1000), /* its end would satisfy nobody */
        pod_of("f", OPTS_IN, "", 1, "mid-cpu", 16000, 12000),
    };
    struct qos_policy policy = policy_of(SATISFACTION);
    struct eviction_node node = node_with(&policy);
    node.mean = node.latest = (struct cpu_pressure){0, 10000, 10000, 50000};
    expect_victims(&node, pods, LENGTH(pods), "c");
    node.mean = node.latest = (struct cpu_pressure){0, 2000, 2000, 50000};
    expect_victims(&node, pods, LENGTH(pods), "bc");
    pods[0].stage = EVICTION_UNDER_WAY;
    expect_victims(&node, pods, LENGTH(pods), "c");
    pods[2].stage = EVICTION_STALLED;
    expect_victims(&node, pods, LENGTH(pods), "b");
}

TEST(usage_takes_pods_that_opted_in_by_rank_priority_label_and_size)
{
    struct eviction_pod pods[] = {
        pod_of("a", OPTS_IN, "'koordinator.sh/eviction-priority':'-1'", 7900, "mid-cpu", 1, 3000),
        pod_of("b", OPTS_IN, "", 5000, "batch-cpu", 1, 3000),
        pod_of("c", OPTS_IN "," IS_BE ",'koordinator.sh/priority':'1'", "", 0, "batch-cpu", 1,
               3000),
        pod_of("d", OPTS_IN, "", 5500, "batch-cpu", 1, 3001),
        pod_of("e", OPTS_IN, "", 5500, "batch-cpu", 1, 3000),
        pod_of("x", IS_BE, "", 1, "batch-cpu", 1, 9000),
        pod_of("y", OPTS_IN, "", 8000, "mid-cpu", 1, 9000),
        pod_of("z", OPTS_IN ",'" LABEL_QOS "':'LS'", "", 0, "mid-cpu", 1, 9000), /* as 9500 */
    };
    static const char *const victims[] = {"a", "ab", "abc", "abcd", "abcde", "abcde"};
    struct qos_policy policy = policy_of(CPU_USAGE);
    struct eviction_node node = node_with(&policy);
    for (size_t i = 0; i < LENGTH(victims); i++) {
        node.mean.node = 81000 + 3000 * (double)i;
        expect_victims(&node, pods, LENGTH(pods), victims[i]);
    }
    node.paused = POLICY_BIT(CPU_EVICT);
    expect_victims(&node, pods, LENGTH(pods), "");
    node.memory_total = 100000;
    node.memory_used = 73000;
    expect_victims(&node, pods, LENGTH(pods), "ab");
}

TEST(allocation_takes_only_pods_that_ask_for_what_is_short)
{
    struct eviction_pod pods[] = {
        pod_of("a", OPTS_IN, "", 5000, "batch-cpu", 40000, 0),
        pod_of("b", OPTS_IN, "", 5000, "batch-cpu", 45000, 0),
        pod_of("c", OPTS_IN, "", 7000, "mid-cpu", 85000, 0),
        pod_of("d", OPTS_IN, "", 3000, "batch-memory", 50 * GI, 0),
        pod_of("e", "", "", 1, "batch-memory", 30 * GI, 0),
    };
    struct qos_policy policy = policy_of(ALLOCATION UP_TO(5999));
    struct eviction_node node = node_with(&policy);
    expect_victims(&node, pods, LENGTH(pods), "b");
    policy = policy_of(ALLOCATION UP_TO(7999));
    expect_victims(&node, pods, LENGTH(pods), "bc");
    node.published[BATCH_MEMORY] = 99 * GI; /* e counts, though it may not be evicted */
    expect_victims(&node, pods, LENGTH(pods), "bcd");
    node.is_cold = true; /* as on the day after koordlet has gone */
    node.published[MID_CPU] = 0;
    expect_victims(&node, pods, LENGTH(pods), "bd");
}

TEST(one_policys_victims_count_for_the_next)
{
    struct eviction_pod pods[] = {
        pod_of("a", IS_BE, "", 5000, "batch-cpu", 50000, 10000),
        pod_of("b", OPTS_IN, "", 7000, "mid-cpu", 1000, 10000),
    };
    struct qos_policy policy = policy_of(SATISFACTION "," CPU_USAGE);
    struct eviction_node node = node_with(&policy);
    node.mean = node.latest = (struct cpu_pressure){88000, 10000, 10000, 50000};
    expect_victims(&node, pods, LENGTH(pods), "a");
    node.mean.node = 89000;
    expect_victims(&node, pods, LENGTH(pods), "ab");
}

TEST(victims_may_be_taken_and_a_second_round_takes_no_more)
{
    static const char *const labels[] = {"", IS_BE, OPTS_IN, IS_BE "," OPTS_IN};
    static const char *const resources[] = {"batch-cpu", "mid-cpu", "batch-memory", "mid-memory"};
    struct qos_policy policy = policy_of(SATISFACTION "," CPU_USAGE "," ALLOCATION UP_TO(7999));
    size_t n_victims = 0;
    for (uint64_t round = 1; round <= 300; round++) {
        uint64_t seed = round;
        struct eviction_pod pods[12];
        struct eviction_node node = node_with(&policy);
        for (size_t i = 0; i < LENGTH(pods); i++)
            pods[i] = pod_of("p", labels[test_random(&seed, 4)], "", (int)test_random(&seed, 9999),
                             resources[test_random(&seed, 4)], test_random(&seed, 9000),
                             test_random(&seed, 9000));
        for (size_t i = 0; i < LENGTH(node.published); i++)
            node.published[i] = (int64_t)test_random(&seed, 20000) - 2000;
        node.memory_total = 100000;
        node.memory_used = test_random(&seed, 100000);
        node.mean = node.latest = (struct cpu_pressure){test_random(&seed, 100000), 9000,
                                                        test_random(&seed, 9000), 30000};
        eviction_choose(&node, pods, LENGTH(pods));
        for (struct eviction_pod *pod = pods; pod < pods + LENGTH(pods); pod++) {
            if (pod->stage != EVICTION_CHOSEN)
                continue;
            bool consents = pod->traits.has_opted_in && pod->traits.tier_priority <= 7999;
            assert_true(pod->cause.policy == BE_CPU_EVICT ? pod->traits.is_be : consents);
            pod->stage = EVICTION_UNDER_WAY;
            n_victims++;
        }
        expect_victims(&node, pods, LENGTH(pods), "");
    }
    assert_true(n_victims > 300);
}

TEST(a_window_needs_a_third_of_its_samples_and_forgets_older_ones)
{
    struct pressure_window window = {0};
    struct cpu_pressure mean;
    assert_false(pressure_window_mean(&window, 0, &mean));
    for (int64_t second = 1; second <= 900; second++) {
        pressure_window_add(&window, 300, second * 1000,
                            (struct cpu_pressure){.node = second <= 600 ? 1000 : 3000});
        assert_int_equal(pressure_window_mean(&window, second * 1000, &mean), second >= 100);
        if (second == 750)
            assert_in_range(mean.node, 1980, 2030);
    }
    assert_int_equal(mean.node, 3000);
    assert_false(pressure_window_mean(&window, 1200000, &mean));
}

static void expect_victim(const struct host_tree *tree, const char *uid,
                          enum eviction_policy policy)
{
    assert_int_equal(tree->manager.victims.count, 1);
    assert_string_equal(tree->manager.victims.items[0], uid);
    assert_int_equal(qos_manager_find(&tree->manager, uid)->history.cause.policy, policy);
}

static void expect_calm(struct host_tree *tree, int seconds)
{
    while (seconds-- > 0) {
        pass(tree, 1);
        assert_int_equal(tree->manager.victims.count, 0);
    }
}

TEST(squeezed_borrowers_are_evicted_after_their_window_and_then_after_a_pause)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    add_pod(&tree, "a", 5000, BATCH("10000", "10000", "1Gi"));
    add_pod(&tree, "b", 5500, BATCH("5000", "5000", "1Gi"));
    tree.manager.config.qos_policy = policy_of(SATISFACTION ",'cpuEvictTimeWindowSeconds':30");
    expect_calm(&tree, 40); /* they may use 16.7 of their 15 cores */

    /* The owners leave them 3 cores, which they use. The mean limit reaches 3.33 after 30 s. */
    tree.node_cpu += 13700;
    expect_calm(&tree, 29);
    pass(&tree, 1);
    expect_victim(&tree, "u-a", BE_CPU_EVICT);

    /* A disruption budget keeps it, so the next pod goes. */
    expect_calm(&tree, 19);
    pass(&tree, 1);
    expect_victim(&tree, "u-b", BE_CPU_EVICT);
}

TEST(a_policy_acts_only_while_owners_are_protected_and_the_agent_allows_it)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 2);
    struct qos_config *config = &tree.manager.config;
    qos_manager_find(&tree.manager, "u-web")->traits =
        pod_of("web", OPTS_IN, "", 7000, "mid-cpu", 1000, 0).traits;
    tree.node_cpu = 40000;
    expect_calm(&tree, 3);
    config->qos_policy = policy_of(CPU_USAGE ",'enable':false");
    expect_calm(&tree, 3);
    config->qos_policy = policy_of(CPU_USAGE);
    tree.manager.forbidden =
        POLICY_BIT(CPU_EVICT) | POLICY_BIT(BE_MEMORY_EVICT) | POLICY_BIT(MEMORY_EVICT);
    tree.node_memory = 150 * GI;
    expect_calm(&tree, 3);
    tree.manager.forbidden &= ~POLICY_BIT(CPU_EVICT);
    expect_calm(&tree, 1);
    pass(&tree, 1);
    expect_victim(&tree, "u-web", CPU_EVICT);
}

TEST(memory_takes_be_pods_first_and_others_only_for_the_rest)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 3);
    qos_manager_find(&tree.manager, "u-web")->traits =
        pod_of("web", OPTS_IN, "", 7000, "mid-cpu", 1000, 0).traits;
    tree.manager.config.qos_policy = policy_of("'evictEnabledPriorityThreshold':7999");
    expect_calm(&tree, 1);
    tree.node_memory = 141 * GI;
    pass(&tree, 1);
    assert_int_equal(tree.manager.victims.count, 2); /* a and b */
    tree.node_memory = 144 * GI;
    expect_calm(&tree, 3);
    pass(&tree, 1);
    assert_int_equal(tree.manager.victims.count, 2);
    assert_string_equal(tree.manager.victims.items[0], "u-c");
    assert_string_equal(tree.manager.victims.items[1], "u-web");
}

RUN_TESTS(T(satisfaction_frees_the_lesser_of_what_the_mean_and_the_latest_sample_need),
          T(usage_is_brought_down_to_the_lower_percent),
          T(requests_are_brought_down_to_the_lower_percent_of_allocatable),
          T(satisfaction_takes_be_pods_by_priority_and_then_the_busiest),
          T(usage_takes_pods_that_opted_in_by_rank_priority_label_and_size),
          T(allocation_takes_only_pods_that_ask_for_what_is_short),
          T(one_policys_victims_count_for_the_next),
          T(victims_may_be_taken_and_a_second_round_takes_no_more),
          T(a_window_needs_a_third_of_its_samples_and_forgets_older_ones),
          T(squeezed_borrowers_are_evicted_after_their_window_and_then_after_a_pause),
          T(a_policy_acts_only_while_owners_are_protected_and_the_agent_allows_it),
          T(memory_takes_be_pods_first_and_others_only_for_the_rest))
