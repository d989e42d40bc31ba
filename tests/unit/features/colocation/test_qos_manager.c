/* The QoS manager, on made-up trees of /proc and cgroups in four variants: v1 or v2, and either
 * driver. */
#include "host_tree.h"

static int64_t borrowers_quota(const struct host_tree *tree)
{
    return number_in(tree, A, QUOTA) + number_in(tree, B, QUOTA) + number_in(tree, C, QUOTA);
}

static json_t *no_device_usage(UNUSED void *arg, UNUSED const char *uid)
{
    return NULL;
}

static void assert_cpu_memory(struct cpu_memory actual, int64_t cpu, int64_t memory)
{
    assert_int_equal(actual.cpu, cpu);
    assert_int_equal(actual.memory, memory);
}

TEST(what_is_measured_is_what_control_reads)
{
    for (int variant = 0; variant < 4; variant++) {
        AUTO(host_tree) tree = {0};
        host_tree_init(&tree, variant);
        pass(&tree, 1);
        assert_null(qos_manager_status(&tree.manager, no_device_usage, NULL));
        for (int i = 0; i < 20; i++) {
            tree.cpu[WEB] = i % 2 ? 12000 : 13000;
            tree.node_cpu = i % 2 ? 17000 : 18000;
            pass(&tree, 10);
        }
        AUTO_JSON *object =
            json_pack("{so}", "status", qos_manager_status(&tree.manager, no_device_usage, NULL));
        json_object_del(json_at(object, "status"), "reporter"); /* as Koordinator's CRD does */
        struct node_metric *metric = node_metric_read(object);
        assert_null(metric->fault);
        assert_true(metric->from_kerf);
        assert_cpu_memory(metric->node, 17500, 36 * GI);
        assert_cpu_memory(metric->system, 2000, 3 * GI);
        assert_cpu_memory(node_metric_find(metric, "ns", "web")->usage, 12500, 20 * GI);
        assert_true(node_metric_find(metric, "ns", "b")->borrows);
        node_metric_free(metric);
        const json_t *spans = json_at(object, "status", "nodeMetric", "aggregatedNodeUsages");
        const json_t *five = json_at(json_array_get(spans, 0), "usage");
        assert_string_equal(json_text_at(five, "p50", "resources", "cpu"), "17000m");
        assert_string_equal(json_text_at(five, "p90", "resources", "cpu"), "18000m");
        assert_int_equal(json_object_size(json_at(json_array_get(spans, 1), "usage")), 0);
        assert_int_equal(
            cgroup_memory(&tree.manager.cgroups, paths[tree.systemd][B], MEMORY_WITH_CACHE),
            7 * GI + 550);
    }
}

TEST(example_8_limits_suppression_and_their_end)
{
    for (int variant = 0; variant < 4; variant++) {
        AUTO(host_tree) tree = {0};
        host_tree_init(&tree, variant);
        pass(&tree, 1);
        pass(&tree, 1);
        for (enum cgroup cgroup = A; cgroup <= A_MAIN; cgroup++) {
            assert_int_equal(number_in(&tree, cgroup, SHARES), tree.v2 ? 59 : 1536);
            assert_int_equal(number_in(&tree, cgroup, QUOTA), 250000);
            assert_int_equal(number_in(&tree, cgroup, MEMORY), 3221225472);
        }
        assert_in_range(borrowers_quota(&tree), 1670000 - 3, 1670000);
        tree.node_cpu += 400; /* under a hundredth of the node */
        pass(&tree, 1);
        assert_int_equal(tree.manager.quota, 1670000);

        tree.node_cpu += 30000;
        pass(&tree, 1);
        assert_int_equal(borrowers_quota(&tree), 3 * 1000); /* the kernel's least, for each */
        assert_int_equal(number_in(&tree, A_MAIN, QUOTA), tree.v2 ? 250000 : 1000);
        tree.node_cpu -= 30000;
        pass(&tree, 1);
        assert_in_range(borrowers_quota(&tree), 2000 + 480000 - 3, 2000 + 480000);
        assert_int_equal(number_in(&tree, A_MAIN, QUOTA), 250000);

        put_in(&tree, A, MEMORY, xstrdup("1\n")); /* as systemd might */
        pass(&tree, 1);
        assert_int_equal(number_in(&tree, A, MEMORY), 3221225472);
        qos_manager_stop(&tree.manager);
        assert_int_equal(number_in(&tree, A, QUOTA), 250000);
        assert_int_equal(number_in(&tree, B, QUOTA), CGROUP_UNLIMITED);
        assert_int_equal(number_in(&tree, OTHER_KUBELET, QUOTA), CGROUP_UNLIMITED);
        assert_int_equal(number_in(&tree, WEB, QUOTA), CGROUP_UNLIMITED);

        tree.manager.config.qos_policy.enable = false;
        pass(&tree, 1);
        for (enum cgroup cgroup = 0; cgroup < N_CGROUPS; cgroup++) {
            assert_int_equal(number_in(&tree, cgroup, QUOTA), CGROUP_UNLIMITED);
            assert_int_equal(number_in(&tree, cgroup, MEMORY), CGROUP_UNLIMITED);
        }
        put_in(&tree, A, MEMORY, xstrdup("1\n")); /* and now it is someone else's business */
        pass(&tree, 60);
        assert_int_equal(number_in(&tree, A, MEMORY), 1);
    }
}

TEST(a_best_effort_pod_that_borrows_nothing_is_not_suppressed)
{
    for (int variant = 0; variant < 4; variant++) {
        AUTO(host_tree) tree = {0};
        host_tree_init(&tree, variant);
        AUTO_JSON *critical = test_json(
            "{'metadata':{'uid':'u-c','name':'c','namespace':'kube-system'},'spec':{'priority':"
            "2000001000,'containers':[{'name':'main'}]},'status':{'qosClass':'BestEffort'}}");
        qos_manager_put(&tree.manager, "u-c", qos_pod_read(critical));
        /* As a killed agent of version 0.1 left it. */
        put_in(&tree, BEST_EFFORT, QUOTA, xstrdup(tree.v2 ? "2000 100000\n" : "2000\n"));
        pass(&tree, 1);
        pass(&tree, 1);
        assert_int_equal(tree.manager.quota, 1670000 - 100000); /* its use counts as an owner's */
        tree.node_cpu += 30000;
        pass(&tree, 1);
        assert_int_equal(number_in(&tree, A, QUOTA) + number_in(&tree, B, QUOTA), 2000);
        assert_int_equal(number_in(&tree, C, QUOTA), CGROUP_UNLIMITED);
        assert_int_equal(number_in(&tree, BEST_EFFORT, QUOTA), CGROUP_UNLIMITED);
    }
}

TEST(what_one_borrower_has_no_use_for_goes_to_the_others_by_their_shares)
{
    struct suppressed_pod suppressed[] = {
        {.shares = 1024, .limit = CGROUP_UNLIMITED, .used = 0, .quota = 50000},
        {.shares = 1024, .limit = 20000, .used = 20000, .quota = 20000},
        {.shares = 1024, .limit = CGROUP_UNLIMITED, .used = 50000, .quota = 50000},
        {.shares = 3072, .limit = CGROUP_UNLIMITED, .used = -1, .quota = CGROUP_UNLIMITED},
    };
    qos_divide_quota(suppressed, LENGTH(suppressed), 423000);
    assert_int_equal(suppressed[0].quota, 1000);
    assert_int_equal(suppressed[1].quota, 20000);
    assert_in_range(suppressed[2].quota, 101000 - 2, 101000 + 2);
    assert_in_range(suppressed[3].quota, 301000 - 2, 301000 + 2);

    suppressed[0].used = 1000; /* it has woken up */
    qos_divide_quota(suppressed, 1, 423000);
    assert_int_equal(suppressed[0].quota, 423000);
}

/* Runs a sync with the file gone, or with a folder in its place, which no write gets past. */
static void sync_without(struct host_tree *tree, char *path, bool blocked)
{
    AUTO_FREE char *aside = xprintf("%s~", path);
    assert_int_equal(rename(path, aside), 0);
    assert_true(!blocked || mkdir(path, 0755) == 0);
    qos_manager_sync(&tree->manager);
    assert_true(!blocked || rmdir(path) == 0);
    assert_int_equal(rename(aside, path), 0);
    free(path);
}

TEST(cgroups_that_could_not_limit_a_borrower_are_noticed_before_one_comes)
{
    static const char *const files[][2] = {
        {QUOTA}, {SHARES}, {MEMORY}, {"cpuacct.usage", "cpu.stat"}, {"memory.stat", "memory.stat"}};
    for (int variant = 0; variant < 4; variant++) {
        AUTO(host_tree) tree = {0};
        host_tree_init(&tree, variant);
        for (const char *const *uid = (const char *const[]){"u-a", "u-b", "u-c", NULL}; *uid; uid++)
            qos_manager_put(&tree.manager, *uid, NULL);
        for (size_t i = 0; i < 2 * LENGTH(files); i++) {
            pass(&tree, 1);
            sync_without(&tree, file_of(&tree, BEST_EFFORT, files[i / 2][0], files[i / 2][1]),
                         i % 2);
            assert_contains(tree.manager.trouble.text, paths[tree.systemd][BEST_EFFORT]);
        }
    }
}

TEST(a_limit_that_cannot_be_set_is_its_pods_fault_until_it_can)
{
    for (int variant = 0; variant < 4; variant++) {
        AUTO(host_tree) tree = {0};
        host_tree_init(&tree, variant);
        struct qos_pod *pod = qos_manager_find(&tree.manager, "u-a");
        pass(&tree, 1);
        sync_without(&tree, file_of(&tree, A_MAIN, MEMORY), false);
        assert_contains(pod->history.fault, "controller is missing");
        sync_without(&tree, file_of(&tree, A, QUOTA), true);
        assert_contains(pod->history.fault, "cannot write");
        assert_int_equal(pod->history.failures, 2);
        pass(&tree, 1);

        /* A pod has no cgroup before it starts. One that runs must have. */
        add_pod(&tree, "elsewhere", 5000, BATCH("1", "1", "1Gi"));
        pass(&tree, 60);
        pass(&tree, 60);
        pod = qos_manager_find(&tree.manager, "u-elsewhere");
        pod->ready = true;
        pass(&tree, 1);
        run_sync(&tree, 60);
        assert_contains(pod->history.fault, "its cgroups are not under");
    }
}

TEST(example_8_eviction_takes_batch_pods_in_turn)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 3);
    const struct strings *victims = &tree.manager.victims;
    assert_int_equal(qos_memory_to_free(&tree.manager.config.qos_policy, 141 * GI, 192 * GI),
                     10307921510);
    tree.node_memory = 134 * GI;
    pass(&tree, 1);
    assert_int_equal(victims->count, 0);
    tree.node_memory = 141 * GI;
    pass(&tree, 1);
    assert_int_equal(victims->count, 2);
    assert_string_equal(victims->items[0], "u-a");
    assert_string_equal(victims->items[1], "u-b");

    qos_manager_find(&tree.manager, "u-b")->leaving = true;
    pass(&tree, 5);
    assert_int_equal(victims->count, 0);
    tree.node_memory = 190 * GI; /* a's disruption budget has kept it */
    pass(&tree, 10);
    assert_int_equal(victims->count, 1);
    assert_string_equal(victims->items[0], "u-c");
}

TEST(a_pods_limits_cover_its_init_containers_and_never_replace_kubelets)
{
    struct cgroup_limits limits = {0};
    AUTO_JSON *spec = test_json(
        "{'initContainers':[{'restartPolicy':'Always'," BATCH("1", "1", "1Gi") "},{" BATCH(
            "9", "9", "8Gi") "}],"
                             "'containers':[{" BATCH("1000", "1000", "1Gi") "}]}");
    assert_true(cgroup_limits_of_pod(spec, &limits));
    assert_true(limits.shares == 1025 && limits.quota == 100100 && limits.memory == 9 * GI);
    json_array_append_new(json_at(spec, "containers"), test_json("{" BATCH("5", "0", "0") "}"));
    assert_true(cgroup_limits_of_pod(spec, &limits) && limits.quota == CGROUP_UNLIMITED &&
                limits.memory == CGROUP_UNLIMITED);
    json_array_append_new(json_at(spec, "containers"),
                          test_json("{'resources':{'limits':{'cpu':'1'}}}"));
    assert_false(cgroup_limits_of_pod(spec, &limits));
}

TEST(a_container_with_no_limit_lifts_the_pods)
{
    static const char *const lists[] = {"containers", "initContainers"};
    for (size_t i = 0; i < LENGTH(lists); i++) {
        struct cgroup_limits limits = {0};
        AUTO_JSON *spec =
            test_json("{'initContainers':[],'containers':[{" BATCH("500", "500", "32Mi") "}]}");
        json_array_append_new(json_at(spec, lists[i]), test_json("{'name':'proxy'}"));
        assert_true(cgroup_limits_of_pod(spec, &limits));
        assert_true(limits.shares == 512 && limits.quota == CGROUP_UNLIMITED &&
                    limits.memory == CGROUP_UNLIMITED);
    }

    /* Only its own cgroup now limits the batch container, so that cgroup must be found. */
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    add_pod(&tree, "a", 5000, BATCH("1500", "2500", "3Gi") "},{'name':'proxy'");
    pass(&tree, 1);
    assert_int_equal(number_in(&tree, A, MEMORY), CGROUP_UNLIMITED);
    assert_int_equal(number_in(&tree, A_MAIN, MEMORY), 3 * GI);
    struct qos_pod *pod = qos_manager_find(&tree.manager, "u-a");
    pod->ready = true;
    set_string(&pod->containers[0].id, "2e");
    pass(&tree, 1);
    run_sync(&tree, 60);
    assert_contains(pod->history.fault, "its cgroups are not under");
}

TEST(limits_of_the_whole_pod_hold_where_they_are_the_lower)
{
    AUTO_JSON *object = test_json(
        "{'metadata':{'uid':'u','name':'p','namespace':'ns','annotations':{'" POD_CPU_LIMIT
        "':'9000','" POD_MEMORY_LIMIT "':'3Gi'}},'spec':{'containers':[{" BATCH(
            "1", "1000", "3Gi") "},{" BATCH("1", "1000", "3Gi") "}]}}");
    struct qos_pod *pod = qos_pod_read(object);
    assert_int_equal(pod->limits.quota, 200000);
    assert_int_equal(pod->limits.memory, 3 * GI);
    qos_pod_free(pod);
}

TEST(with_thresholds_switched_off_borrowers_keep_only_their_own_limits)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    tree.node_cpu += 30000;
    pass(&tree, 1);
    pass(&tree, 1);
    assert_int_equal(number_in(&tree, A, QUOTA), 1000);
    tree.manager.config.qos_policy = qos_policy_decode("{\"enable\":false}");
    tree.node_memory = 190 * GI;
    pass(&tree, 10);
    assert_int_equal(tree.manager.victims.count, 0);
    assert_int_equal(number_in(&tree, A, QUOTA), 250000);
    assert_int_equal(number_in(&tree, A, MEMORY), 3 * GI);
    assert_int_equal(number_in(&tree, B, QUOTA), CGROUP_UNLIMITED);
}

TEST(unused_requests_are_offered_after_a_cold_start_and_across_a_restart)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    for (int minute = 0; minute < 70; minute++) {
        if (minute == 59)
            assert_cpu_memory(qos_forecast_reclaimable(&tree.manager), 0, 0);
        tree.cpu[WEB] = minute == 20 ? 15000 : 10000; /* one spike is under the 95th percentile */
        pass(&tree, 60);
    }
    /* The tier's estimate is the lesser: the request, less 1.1 times prod and system usage. */
    struct cpu_memory before = qos_forecast_reclaimable(&tree.manager);
    assert_in_range(before.cpu, 20000 - 13200 * 105 / 100, 20000 - 13200);
    assert_in_range(before.memory, 64 * GI - 23 * GI * 1155 / 1000, 64 * GI - 23 * GI * 11 / 10);
    int64_t now = tree.manager.config.now;
    qos_manager_stop(&tree.manager);
    qos_manager_done(&tree.manager);
    start_manager(&tree, now);
    pass(&tree, 1);
    assert_cpu_memory(qos_forecast_reclaimable(&tree.manager), before.cpu, before.memory);
}

TEST(an_old_peak_fades)
{
    struct peak_histogram peak = {0};
    for (int64_t minute = 1; minute < 6L * 1440; minute++) {
        peak_histogram_add(&peak, (struct cpu_memory){minute < 1440 ? 8000 : 1000, 0}, minute * 60);
        if (minute == 2L * 1440)
            assert_in_range(peak_histogram_estimate(&peak).cpu, 8800, 9240);
    }
    assert_in_range(peak_histogram_estimate(&peak).cpu, 1100, 1155);
}

RUN_TESTS(T(what_is_measured_is_what_control_reads), T(example_8_limits_suppression_and_their_end),
          T(a_best_effort_pod_that_borrows_nothing_is_not_suppressed),
          T(what_one_borrower_has_no_use_for_goes_to_the_others_by_their_shares),
          T(cgroups_that_could_not_limit_a_borrower_are_noticed_before_one_comes),
          T(a_limit_that_cannot_be_set_is_its_pods_fault_until_it_can),
          T(example_8_eviction_takes_batch_pods_in_turn),
          T(a_pods_limits_cover_its_init_containers_and_never_replace_kubelets),
          T(a_container_with_no_limit_lifts_the_pods),
          T(limits_of_the_whole_pod_hold_where_they_are_the_lower),
          T(with_thresholds_switched_off_borrowers_keep_only_their_own_limits),
          T(unused_requests_are_offered_after_a_cold_start_and_across_a_restart),
          T(an_old_peak_fades))
