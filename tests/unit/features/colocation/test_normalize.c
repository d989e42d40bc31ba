/* CPU normalization on the node: what the agent reads of the host, and the quotas that it sets. */
#include "features/colocation/agent/host_cpus.h"
#include "features/colocation/plan/normalization.h"
#include "host_tree.h"

#define LIMIT(cpu) "'resources':{'limits':{'cpu':'" cpu "'}}"

static void put_quota(const struct host_tree *tree, enum cgroup cgroup, int64_t quota)
{
    put_in(tree, cgroup, QUOTA, xprintf("%" PRId64 "%s\n", quota, tree->v2 ? " 100000" : ""));
}

/* Makes pod a, whose container has a cgroup, an owner with limits of 2 cores and 1 core. */
static void add_owner(struct host_tree *tree)
{
    AUTO_JSON *object = test_json(
        "{'metadata':{'uid':'u-a','name':'a','namespace':'ns'},'spec':{'containers':[{'name':'main'"
        "," LIMIT("2") "},{'name':'late'," LIMIT(
            "1") "}]},'status':{'qosClass':'BestEffort',"
                 "'containerStatuses':[{'name':'main','containerID':'containerd://1f'}]}}");
    qos_manager_put(&tree->manager, "u-a", qos_pod_read(object));
}

static void expect_quotas(const struct host_tree *tree, int64_t of_pod, int64_t of_container)
{
    assert_int_equal(number_in(tree, A, QUOTA), of_pod);
    assert_int_equal(number_in(tree, A_MAIN, QUOTA), of_container);
}

TEST(example_8_a_borrowers_quota_is_divided_and_rounded_up)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    tree.manager.config.normalization = 115;
    for (int i = 0; i < 3; i++)
        pass(&tree, 1);
    expect_quotas(&tree, 217392, 217392);
    assert_int_equal(number_in(&tree, A, SHARES), 59);
    tree.manager.config.normalization = RATIO_ONE;
    pass(&tree, 1);
    expect_quotas(&tree, 250000, 250000);
    assert_int_equal(ratio_normalize_quota(1000, 500), 1000); /* the kernel's least */

    AUTO_JSON *capped = test_json(
        "{'metadata':{'uid':'u-a','name':'a','namespace':'ns','annotations':{'" POD_CPU_LIMIT
        "':'2000'}},'spec':{'containers':[{" BATCH("1500", "2500", "3Gi") "}]}}");
    qos_manager_put(&tree.manager, "u-a", qos_pod_read(capped));
    tree.manager.config.normalization = 200;
    pass(&tree, 1);
    assert_int_equal(number_in(&tree, A, QUOTA), 100000);
}

TEST(an_owners_quotas_are_divided_and_put_back_by_any_agent)
{
    for (int variant = 0; variant < 4; variant++) {
        AUTO(host_tree) tree = {0};
        host_tree_init(&tree, variant);
        add_owner(&tree);
        put_quota(&tree, A, 300000);
        put_quota(&tree, A_MAIN, 200000);
        tree.manager.config.qos_policy.enable = false;
        tree.manager.config.normalization = 200;
        pass(&tree, 1);
        int64_t of_pod = tree.v2 ? 150000 : 200000; /* on v1, so that `main` can start again */
        expect_quotas(&tree, of_pod, 100000);
        put_quota(&tree, A_MAIN, 200000); /* as systemd might */
        pass(&tree, 10);
        expect_quotas(&tree, of_pod, 100000);
        qos_manager_stop(&tree.manager);
        expect_quotas(&tree, 300000, 200000);
        pass(&tree, 10);

        /* The agent is killed, and the ratio is removed before the next one starts. */
        AUTO_FREE char *marker = path_join(tree.root, NORMALIZING_FILE);
        qos_manager_done(&tree.manager);
        start_manager(&tree, 100000);
        add_owner(&tree);
        tree.manager.normalizing = file_exists(marker);
        expect_quotas(&tree, of_pod, 100000);
        pass(&tree, 1);
        expect_quotas(&tree, 300000, 200000);
        assert_false(file_exists(marker));
        put_quota(&tree, A_MAIN, 5000); /* and now it is someone else's business */
        pass(&tree, 60);
        expect_quotas(&tree, 300000, 5000);
    }
}

TEST(a_cgroup_that_kubelet_left_unlimited_stays_so)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    add_owner(&tree);
    tree.manager.config.normalization = 200;
    pass(&tree, 1);
    expect_quotas(&tree, CGROUP_UNLIMITED, CGROUP_UNLIMITED);
}

TEST(no_quota_is_changed_that_a_later_agent_would_not_know_of)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    add_owner(&tree);
    put_quota(&tree, A_MAIN, 200000);
    AUTO_FREE char *absent = path_join(tree.root, "proc/stat/state");
    tree.manager.state_dir = absent;
    tree.manager.config.normalization = 200;
    pass(&tree, 1);
    pass(&tree, 1);
    assert_int_equal(tree.manager.normalize_failures, 2);
    assert_contains(tree.manager.normalize_trouble.text, absent);
    assert_int_equal(number_in(&tree, A_MAIN, QUOTA), 200000);
}

TEST(only_pods_that_share_the_cpus_are_normalized)
{
#define PINNED "'annotations':{'" POD_RESOURCE_STATUS "':'{\\'cpuset\\':\\'0-1\\'}'}"
    static const struct {
        const char *pod;
        bool applies;
    } cases[] = {
        {"{}", true},
        {"{'metadata':{'labels':{'" LABEL_QOS "':'LS'}," PINNED "}}", true},
        {"{'metadata':{" PINNED "}}", false},
        {"{'metadata':{'labels':{'" LABEL_QOS "':'LSR'}}}", false},
        {"{'metadata':{'labels':{'" LABEL_QOS "':'SYSTEM'}}}", false},
        {"{'status':{'conditions':[{'type':'PodResizePending'}]}}", false},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *pod = test_json("%s", cases[i].pod);
        assert_int_equal(normalization_applies(pod), cases[i].applies);
    }
}

TEST(a_pods_quota_is_worked_out_as_kubelet_does)
{
    static const struct {
        const char *spec;
        int64_t quota;
    } cases[] = {
        {"'containers':[{" LIMIT("1") "},{}]", 0},
        {"'containers':[{" LIMIT("1m") "}]", 1000},
        {"'containers':[{" LIMIT("1") "}],'overhead':{'cpu':'250m'}", 125000},
        {"'containers':[{}]," LIMIT("3"), 300000},
        {"'initContainers':[{'restartPolicy':'Always'," LIMIT("1") "},{" LIMIT(
             "4") "}],"
                  "'containers':[{" LIMIT("2") "}]",
         500000},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *spec = test_json("{%s}", cases[i].spec);
        assert_int_equal(kubelet_quota_of_pod(spec), cases[i].quota);
    }
}

TEST(the_hosts_cpus_and_zones_are_what_control_reads)
{
    static const char *const files[][2] = {
        {"proc/cpuinfo", "model\t\t: 85\nmodel name\t: Intel(R) Xeon(R) CPU @ 2.50GHz\nflags: a\n"},
        {"sys/devices/system/cpu/smt/active", "1\n"},
        {"sys/devices/system/cpu/intel_pstate/no_turbo", "0\n"},
        {"sys/devices/system/node/node0/cpulist", "0-3,8-11\n"},
        {"sys/devices/system/node/node0/meminfo", "Node 0 MemTotal:       1048576 kB\n"},
        {"sys/devices/system/node/node1/cpulist", "\n"},
        {"sys/devices/system/node/node1/meminfo", "Node 1 MemTotal:       1048576 kB\n"},
        {"sys/devices/system/node/node8/cpulist", "4-7\n"},
        {"sys/devices/system/node/node8/meminfo", "Node 8 MemTotal:       2097152 kB\n"},
    };
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    AUTO(host_cpus) none = {0};
    host_cpus_read(&none, tree.root);
    assert_string_equal(none.info.model, "unknown");
    assert_false(none.info.has_turbo || none.info.has_hyper_threads || json_array_size(none.zones));
    for (size_t i = 0; i < LENGTH(files); i++) {
        AUTO_FREE char *path = path_join(tree.root, files[i][0]);
        put(path, files[i][1]);
    }
    AUTO(host_cpus) cpus = {0};
    host_cpus_read(&cpus, tree.root);
    AUTO_FREE char *info = cpu_info_encode(&cpus.info, "{\"vendorID\":\"GenuineIntel\"}");
    assert_contains(info, "GenuineIntel");
    AUTO_JSON *object = json_pack("{s{s{ss}} sO}", "metadata", "annotations", TOPOLOGY_CPU_INFO,
                                  info, "zones", cpus.zones);
    struct node_topology *topology = node_topology_read(object);
    assert_string_equal(topology->cpu.model, "Intel(R) Xeon(R) CPU @ 2.50GHz");
    assert_true(topology->cpu.has_hyper_threads && topology->cpu.has_turbo);
    assert_int_equal(topology->n_zones, 2);
    assert_int_equal(topology->zones[0].allocatable.cpu, 8000);
    assert_int_equal(topology->zones[1].id, 8);
    assert_int_equal(topology->zones[1].allocatable.memory, 2 * GI);
    node_topology_free(topology);
}

RUN_TESTS(T(example_8_a_borrowers_quota_is_divided_and_rounded_up),
          T(an_owners_quotas_are_divided_and_put_back_by_any_agent),
          T(a_cgroup_that_kubelet_left_unlimited_stays_so),
          T(no_quota_is_changed_that_a_later_agent_would_not_know_of),
          T(only_pods_that_share_the_cpus_are_normalized),
          T(a_pods_quota_is_worked_out_as_kubelet_does),
          T(the_hosts_cpus_and_zones_are_what_control_reads))
