/* The node's side of lending, on made-up trees of /proc and cgroups in each of the four layouts. */
#include <inttypes.h>
#include <stdio.h>

#include "agent/lend/warden.h"
#include "base/file.h"
#include "plan/lull.h"
#include "support.h"

#define GI (INT64_C(1) << 30)
#define BATCH(cpu, limit, memory)                                              \
    "'resources':{'requests':{'kubernetes.io/batch-cpu':'" cpu "'},'limits':{" \
    "'kubernetes.io/batch-cpu':'" limit "','kubernetes.io/batch-memory':'" memory "'}}"

enum group { ALL, BEST_EFFORT, WEB, A, A_MAIN, B, C, STRANGERS, STRANGER, N_GROUPS };

#define SLICE "/k.slice/k-kubepods.slice"
#define BE_SLICE SLICE "/k-kubepods-besteffort.slice"
static const char *const paths[2][N_GROUPS] = {
    {"/kubepods", "/kubepods/besteffort", "/kubepods/burstable/podu-web",
     "/kubepods/besteffort/podu-a", "/kubepods/besteffort/podu-a/1f", "/kubepods/besteffort/podu-b",
     "/kubepods/besteffort/podu-c", "/another/kubepods/besteffort",
     "/another/kubepods/besteffort/podu-x"},
    {SLICE, BE_SLICE, SLICE "/k-kubepods-burstable.slice/k-kubepods-burstable-podu_web.slice",
     BE_SLICE "/k-kubepods-besteffort-podu_a.slice",
     BE_SLICE "/k-kubepods-besteffort-podu_a.slice/cri-containerd-1f.scope",
     BE_SLICE "/k-kubepods-besteffort-podu_b.slice", BE_SLICE "/k-kubepods-besteffort-podu_c.slice",
     "/kubepods.slice/kubepods-besteffort.slice",
     "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podu_x.slice"},
};

struct host_tree {
    bool v2, systemd;
    char *root, *cgroups;
    int64_t cpu[N_GROUPS], node_cpu, node_memory; /* in use now */
    int64_t cpu_ms[N_GROUPS], node_cpu_ms;
    struct warden warden;
};

static void put(const char *path, const char *text)
{
    AUTO_FREE char *folder = path_folder(path);
    struct error err;
    assert_int_equal(file_make_folder(folder, 0755, &err), 0);
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static char *file_of(const struct host_tree *tree, enum group group, const char *v1, const char *v2)
{
    const char *hierarchy = tree->v2 ? "" : text_starts(v1, "memory") ? "/memory" : "/cpu,cpuacct";
    return xprintf("%s%s%s/%s", tree->cgroups, hierarchy, paths[tree->systemd][group],
                   tree->v2 ? v2 : v1);
}

/* Takes `text`. */
static void put_in(const struct host_tree *tree, enum group group, const char *v1, const char *v2,
                   char *text)
{
    AUTO_FREE char *path = file_of(tree, group, v1, v2);
    put(path, text);
    free(text);
}

static int64_t number_in(const struct host_tree *tree, enum group group, const char *v1,
                         const char *v2)
{
    AUTO_FREE char *path = file_of(tree, group, v1, v2);
    AUTO(buf) text = {0};
    struct error err;
    assert_int_equal(file_read(path, 100, &text, &err), 0);
    return tree->v2 && text_starts(text.data, "max") ? NO_CAP : strtoll(text.data, NULL, 10);
}

#define QUOTA "cpu.cfs_quota_us", "cpu.max"
#define SHARES "cpu.shares", "cpu.weight"
#define MEMORY "memory.limit_in_bytes", "memory.max"

static void add_pod(struct host_tree *tree, const char *name, int priority, const char *resources)
{
    bool owner = priority == 0;
    AUTO_JSON *pod = test_json(
        "{'metadata':{'uid':'u-%s','name':'%s','namespace':'ns','labels':{'" LABEL_QOS "':'%s'}},"
        "'spec':{'priority':%d,'containers':[{'name':'main',%s}]},'status':{'qosClass':'%s',"
        "'containerStatuses':[{'name':'main','containerID':'containerd://1f'}]}}",
        name, name, owner ? "LS" : "BE", priority, resources, owner ? "Burstable" : "BestEffort");
    struct ward *ward = ward_read(pod);
    warden_put(&tree->warden, ward->uid, ward);
}

static void start_warden(struct host_tree *tree, int64_t now)
{
    tree->warden = (struct warden){.host_root = tree->root,
                                   .cgroup_root = tree->cgroups,
                                   .state_dir = tree->root,
                                   .cold_start = 3600};
    tree->warden.orders = (struct orders){now,
                                          1800000000 + now / 1000,
                                          collect_policy_decode(NULL),
                                          guard_policy_decode("{}"),
                                          {48000, 192 * GI},
                                          {1000, 4 * GI}};
    add_pod(tree, "web", 0, "'resources':{'requests':{'cpu':'20','memory':'64Gi'}}");
    add_pod(tree, "a", 5000, BATCH("1500", "2500", "3Gi"));
    add_pod(tree, "b", 5500, "'resources':{}");
    add_pod(tree, "c", 5500, "'resources':{}");
}

static void host_tree_init(struct host_tree *tree, int layout)
{
    static const int64_t gibibytes[N_GROUPS] = {33, 13, 20, 4, 4, 7, 2};
    *tree = (struct host_tree){layout & 1,
                               layout >> 1,
                               xstrdup("/tmp/kerf-warden-XXXXXX"),
                               .cpu = {15500, 3000, 12500, 1000, 1000, 1000, 1000},
                               .node_cpu = 17500,
                               .node_memory = 36 * GI};
    assert_non_null(mkdtemp(tree->root));
    tree->cgroups = path_join(tree->root, "sys/fs/cgroup");
    AUTO_FREE char *sign = path_join(tree->cgroups, tree->v2 ? "cgroup.controllers" : "other");
    put(sign, "cpu memory\n");
    for (enum group group = 0; group < N_GROUPS; group++) {
        const char *total = tree->v2 ? "" : "total_";
        put_in(tree, group, QUOTA, xstrdup(tree->v2 ? "max 100000\n" : "-1\n"));
        put_in(tree, group, SHARES, xstrdup(tree->v2 ? "1\n" : "2\n"));
        put_in(tree, group, MEMORY, xstrdup(tree->v2 ? "max\n" : "-1\n"));
        put_in(tree, group, "memory.stat", "memory.stat",
               xprintf("anon 7\n%sinactive_anon %" PRId64 "\n%sactive_anon 1000\n"
                       "%sinactive_file 500\n%sactive_file 50\n%sunevictable 24\n",
                       total, max64(gibibytes[group] * GI - 1024, 0), total, total, total, total));
    }
    start_warden(tree, 1000);
}

static void host_tree_done(struct host_tree *tree)
{
    struct error err;
    warden_done(&tree->warden);
    file_remove_tree(tree->root, &err);
    free(tree->root);
    free(tree->cgroups);
}

/* Lets time pass, and runs a round. */
static void pass(struct host_tree *tree, int seconds)
{
    tree->warden.orders.now += seconds * 1000L;
    tree->warden.orders.unix_time += seconds;
    tree->node_cpu_ms += tree->node_cpu * seconds;
    for (enum group group = 0; group <= C; group++) {
        int64_t ms = tree->cpu_ms[group] += tree->cpu[group] * seconds;
        put_in(tree, group, "cpuacct.usage", "cpu.stat",
               tree->v2 ? xprintf("usage_usec %" PRId64 "000\nuser_usec 1\n", ms)
                        : xprintf("%" PRId64 "000000\n", ms));
    }
    AUTO_FREE char *stat = path_join(tree->root, "proc/stat");
    AUTO_FREE char *meminfo = path_join(tree->root, "proc/meminfo");
    AUTO_FREE char *times = xprintf("cpu  %" PRId64 " 1 1 %" PRId64 " 5 1 1 9 9 9\ncpu0 1\n",
                                    tree->node_cpu_ms / 10, tree->warden.orders.now);
    AUTO_FREE char *bytes =
        xprintf("MemTotal: %" PRId64 " kB\nMemFree: 1 kB\nMemAvailable: %" PRId64 " kB\n",
                192 * GI >> 10, (192 * GI - tree->node_memory) >> 10);
    put(stat, times);
    put(meminfo, bytes);
    warden_round(&tree->warden);
    assert_string_equal(tree->warden.trouble.text, "");
}

static json_t *no_devices(UNUSED void *arg, UNUSED const char *uid)
{
    return NULL;
}

static void assert_host(struct host actual, int64_t cpu, int64_t memory)
{
    assert_int_equal(actual.cpu, cpu);
    assert_int_equal(actual.memory, memory);
}

TEST(what_is_measured_is_what_control_reads)
{
    for (int layout = 0; layout < 4; layout++) {
        AUTO(host_tree) tree = {0};
        host_tree_init(&tree, layout);
        pass(&tree, 1);
        assert_null(warden_status(&tree.warden, no_devices, NULL));
        for (int i = 0; i < 20; i++) {
            tree.cpu[WEB] = i % 2 ? 12000 : 13000;
            tree.node_cpu = i % 2 ? 17000 : 18000;
            pass(&tree, 10);
        }
        AUTO_JSON *object =
            json_pack("{so}", "status", warden_status(&tree.warden, no_devices, NULL));
        struct node_metric *metric = node_metric_read(object);
        assert_null(metric->fault);
        assert_host(metric->node, 17500, 36 * GI);
        assert_host(metric->system, 2000, 3 * GI);
        assert_host(node_metric_find(metric, "ns", "web")->usage, 12500, 20 * GI);
        assert_true(node_metric_find(metric, "ns", "b")->borrows);
        node_metric_free(metric);
        const json_t *spans = json_at(object, "status", "nodeMetric", "aggregatedNodeUsages");
        const json_t *five = json_at(json_array_get(spans, 0), "usage");
        assert_string_equal(json_text_at(five, "p50", "resources", "cpu"), "17000m");
        assert_string_equal(json_text_at(five, "p90", "resources", "cpu"), "18000m");
        assert_int_equal(json_object_size(json_at(json_array_get(spans, 1), "usage")), 0);
        assert_int_equal(
            cgroup_memory(&tree.warden.cgroups, paths[tree.systemd][B], MEMORY_WITH_CACHE),
            7 * GI + 550);
    }
}

TEST(example_8_limits_the_squeeze_and_their_end)
{
    for (int layout = 0; layout < 4; layout++) {
        AUTO(host_tree) tree = {0};
        host_tree_init(&tree, layout);
        pass(&tree, 1);
        pass(&tree, 1);
        for (enum group group = A; group <= A_MAIN; group++) {
            assert_int_equal(number_in(&tree, group, SHARES), tree.v2 ? 59 : 1536);
            assert_int_equal(number_in(&tree, group, QUOTA), 250000);
            assert_int_equal(number_in(&tree, group, MEMORY), 3221225472);
        }
        assert_int_equal(number_in(&tree, BEST_EFFORT, QUOTA), 1670000);
        tree.node_cpu += 400; /* under a hundredth of the node */
        pass(&tree, 1);
        assert_int_equal(number_in(&tree, BEST_EFFORT, QUOTA), 1670000);

        tree.node_cpu += 30000;
        pass(&tree, 1);
        assert_int_equal(number_in(&tree, BEST_EFFORT, QUOTA), 2000);
        assert_int_equal(number_in(&tree, A_MAIN, QUOTA), tree.v2 ? 250000 : 2000);
        tree.node_cpu -= 30000;
        pass(&tree, 1);
        assert_int_equal(number_in(&tree, BEST_EFFORT, QUOTA), 2000 + 480000);
        assert_int_equal(number_in(&tree, A_MAIN, QUOTA), 250000);

        put_in(&tree, A, MEMORY, xstrdup("1\n")); /* as systemd might */
        pass(&tree, 30);
        warden_stop(&tree.warden);
        assert_int_equal(number_in(&tree, A, MEMORY), 3221225472);
        assert_int_equal(number_in(&tree, BEST_EFFORT, QUOTA), NO_CAP);
        assert_int_equal(number_in(&tree, STRANGERS, QUOTA), NO_CAP);
        assert_int_equal(number_in(&tree, WEB, QUOTA), NO_CAP);

        tree.warden.orders.guard.enable = false;
        pass(&tree, 1);
        for (enum group group = 0; group < N_GROUPS; group++) {
            assert_int_equal(number_in(&tree, group, QUOTA), NO_CAP);
            assert_int_equal(number_in(&tree, group, MEMORY), NO_CAP);
        }
        put_in(&tree, A, MEMORY, xstrdup("1\n")); /* and now it is someone else's business */
        pass(&tree, 60);
        assert_int_equal(number_in(&tree, A, MEMORY), 1);
    }
}

TEST(example_8_eviction_takes_batch_pods_in_turn)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 3);
    const struct strings *victims = &tree.warden.victims;
    assert_int_equal(guard_memory_to_free(&tree.warden.orders.guard, 141 * GI, 192 * GI),
                     10307921510);
    tree.node_memory = 134 * GI;
    pass(&tree, 1);
    assert_int_equal(victims->count, 0);
    tree.node_memory = 141 * GI;
    pass(&tree, 1);
    assert_int_equal(victims->count, 2);
    assert_string_equal(victims->items[0], "u-a");
    assert_string_equal(victims->items[1], "u-b");

    warden_find(&tree.warden, "u-b")->leaving = true;
    pass(&tree, 5);
    assert_int_equal(victims->count, 0);
    tree.node_memory = 190 * GI; /* a's disruption budget has kept it */
    pass(&tree, 10);
    assert_int_equal(victims->count, 1);
    assert_string_equal(victims->items[0], "u-c");
}

TEST(a_pods_caps_cover_its_init_containers_and_never_replace_kubelets)
{
    struct caps caps = {0};
    AUTO_JSON *spec = test_json(
        "{'initContainers':[{'restartPolicy':'Always'," BATCH("1", "1", "1Gi") "},{" BATCH(
            "9", "9", "8Gi") "}],"
                             "'containers':[{" BATCH("1000", "1000", "1Gi") "},{'name':'plain'}]}");
    assert_true(caps_of_pod(spec, &caps));
    assert_true(caps.shares == 1025 && caps.quota == 100100 && caps.memory == 9 * GI);
    json_array_append_new(json_at(spec, "containers"), test_json("{" BATCH("5", "0", "0") "}"));
    assert_true(caps_of_pod(spec, &caps) && caps.quota == NO_CAP && caps.memory == NO_CAP);
    json_array_append_new(json_at(spec, "containers"),
                          test_json("{'resources':{'limits':{'cpu':'1'}}}"));
    assert_false(caps_of_pod(spec, &caps));
}

TEST(unused_requests_are_offered_after_a_cold_start_and_across_a_restart)
{
    AUTO(host_tree) tree = {0};
    host_tree_init(&tree, 1);
    for (int minute = 0; minute < 70; minute++) {
        if (minute == 59)
            assert_host(forecast_reclaimable(&tree.warden), 0, 0);
        tree.cpu[WEB] = minute == 20 ? 15000 : 10000; /* one spike is under the 95th percentile */
        pass(&tree, 60);
    }
    /* The tier's estimate is the lesser: the request, less 1.1 times the use of it and the system.
     */
    struct host before = forecast_reclaimable(&tree.warden);
    assert_in_range(before.cpu, 20000 - 13200 * 105 / 100, 20000 - 13200);
    assert_in_range(before.memory, 64 * GI - 23 * GI * 1155 / 1000, 64 * GI - 23 * GI * 11 / 10);
    int64_t now = tree.warden.orders.now;
    warden_stop(&tree.warden);
    warden_done(&tree.warden);
    start_warden(&tree, now);
    pass(&tree, 1);
    assert_host(forecast_reclaimable(&tree.warden), before.cpu, before.memory);
}

TEST(an_old_peak_fades)
{
    struct peak peak = {0};
    for (int64_t minute = 1; minute < 6L * 1440; minute++) {
        peak_feed(&peak, (struct host){minute < 1440 ? 8000 : 1000, 0}, minute * 60);
        if (minute == 2L * 1440)
            assert_in_range(peak_estimate(&peak).cpu, 8800, 9240);
    }
    assert_in_range(peak_estimate(&peak).cpu, 1100, 1155);
}

TEST(without_process_loads_a_loan_waits_out_an_owners_long_kernel)
{
    struct lull lull = {0};
    struct card_signs signs = {.has_loans = true, .card_load = 100};
    lull_observe(&lull, signs, 1000);
    assert_true(lull_lets_loans_run(&lull, 1000)); /* the load is the loan's own */
    lull_observe(&lull, (struct card_signs){.owner_ran = true, .has_loans = true}, 1200);
    for (int64_t now = 1400; now < 9000; now += 200) {
        lull_observe(&lull, signs, now);
        assert_false(lull_lets_loans_run(&lull, now));
    }
    assert_true(lull_lets_loans_run(&lull, 11000));
    lull_observe(&lull, (struct card_signs){.owner_hidden = true, .has_loans = true}, 11000);
    assert_false(lull_lets_loans_run(&lull, 11000));
}

/* Whatever the owner's rhythm: never offered soon after it ran, and few writes to the Node. */
TEST(an_idle_card_is_offered_late_and_withdrawn_at_once)
{
    enum { WAIT = 30000, HOUR = 3600000 };
    for (int64_t period = 5000; period < 1000000; period += 13000) {
        struct lull lull = {0};
        struct idle_offer offer = {0};
        int writes = 0;
        for (int64_t now = 1000; now < HOUR; now += 1000) {
            lull_observe(&lull,
                         (struct card_signs){.owner_ran = now % period == 0, .knows_loads = true},
                         now);
            writes += idle_offer_update(&offer, &lull, true, WAIT, now);
            assert_false(offer.offered && now - lull.busy_at <= WAIT);
        }
        assert_in_range(writes, period > WAIT + 2000, 2 * HOUR / (10 * WAIT) + 1);
        idle_offer_update(&offer, NULL, false, WAIT, HOUR);
        assert_false(offer.offered);
    }
}

RUN_TESTS(T(what_is_measured_is_what_control_reads), T(example_8_limits_the_squeeze_and_their_end),
          T(example_8_eviction_takes_batch_pods_in_turn),
          T(a_pods_caps_cover_its_init_containers_and_never_replace_kubelets),
          T(unused_requests_are_offered_after_a_cold_start_and_across_a_restart),
          T(an_old_peak_fades), T(without_process_loads_a_loan_waits_out_an_owners_long_kernel),
          T(an_idle_card_is_offered_late_and_withdrawn_at_once))
