/* A QoS manager with four pods, on a made-up tree of /proc and cgroups. */
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "features/colocation/agent/qos_manager.h"
#include "support.h"

#define GI (INT64_C(1) << 30)
#define BATCH(cpu, limit, memory)                                              \
    "'resources':{'requests':{'kubernetes.io/batch-cpu':'" cpu "'},'limits':{" \
    "'kubernetes.io/batch-cpu':'" limit "','kubernetes.io/batch-memory':'" memory "'}}"

enum cgroup { ALL, BEST_EFFORT, WEB, A, A_MAIN, B, C, OTHER_KUBELET, OTHER_POD, N_CGROUPS };

#define SYSTEMD_PODS "/k.slice/k-kubepods.slice"
#define SYSTEMD_BE SYSTEMD_PODS "/k-kubepods-besteffort.slice"
static const char *const paths[2][N_CGROUPS] = {
    {"/kubepods", "/kubepods/besteffort", "/kubepods/burstable/podu-web",
     "/kubepods/besteffort/podu-a", "/kubepods/besteffort/podu-a/1f", "/kubepods/besteffort/podu-b",
     "/kubepods/besteffort/podu-c", "/another/kubepods/besteffort",
     "/another/kubepods/besteffort/podu-x"},
    {SYSTEMD_PODS, SYSTEMD_BE,
     SYSTEMD_PODS "/k-kubepods-burstable.slice/k-kubepods-burstable-podu_web.slice",
     SYSTEMD_BE "/k-kubepods-besteffort-podu_a.slice",
     SYSTEMD_BE "/k-kubepods-besteffort-podu_a.slice/cri-containerd-1f.scope",
     SYSTEMD_BE "/k-kubepods-besteffort-podu_b.slice",
     SYSTEMD_BE "/k-kubepods-besteffort-podu_c.slice", "/kubepods.slice/kubepods-besteffort.slice",
     "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podu_x.slice"},
};

struct host_tree {
    bool v2, systemd;
    char *root, *cgroups;
    int64_t cpu[N_CGROUPS], node_cpu, node_memory; /* in use now */
    int64_t cpu_ms[N_CGROUPS], node_cpu_ms;
    struct qos_manager manager;
};

static inline void put(const char *path, const char *text)
{
    AUTO_FREE char *folder = path_folder(path);
    struct error err;
    assert_int_equal(file_make_folder(folder, 0755, &err), 0);
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static inline char *file_of(const struct host_tree *tree, enum cgroup cgroup, const char *v1,
                            const char *v2)
{
    const char *path = paths[tree->systemd][cgroup];
    if (tree->v2)
        return xprintf("%s%s/%s", tree->cgroups, path, v2);
    const char *hierarchy = text_starts(v1, "memory") ? "memory" : "cpu,cpuacct";
    return xprintf("%s/%s%s/%s", tree->cgroups, hierarchy, path, v1);
}

/* Takes `text`. */
static inline void put_in(const struct host_tree *tree, enum cgroup cgroup, const char *v1,
                          const char *v2, char *text)
{
    AUTO_FREE char *path = file_of(tree, cgroup, v1, v2);
    put(path, text);
    free(text);
}

static inline int64_t number_in(const struct host_tree *tree, enum cgroup cgroup, const char *v1,
                                const char *v2)
{
    AUTO_FREE char *path = file_of(tree, cgroup, v1, v2);
    AUTO(buf) text = {0};
    struct error err;
    assert_int_equal(file_read(path, 100, &text, &err), 0);
    if (tree->v2 && text_starts(text.data, "max"))
        return CGROUP_UNLIMITED;
    return strtoll(text.data, NULL, 10);
}

#define QUOTA "cpu.cfs_quota_us", "cpu.max"
#define SHARES "cpu.shares", "cpu.weight"
#define MEMORY "memory.limit_in_bytes", "memory.max"

static inline void add_pod(struct host_tree *tree, const char *name, int priority,
                           const char *resources)
{
    bool owner = priority == 0;
    AUTO_JSON *object = test_json(
        "{'metadata':{'uid':'u-%s','name':'%s','namespace':'ns','labels':{'" LABEL_QOS "':'%s'}},"
        "'spec':{'priority':%d,'containers':[{'name':'main',%s}]},'status':{'qosClass':'%s',"
        "'containerStatuses':[{'name':'main','containerID':'containerd://1f'}]}}",
        name, name, owner ? "LS" : "BE", priority, resources, owner ? "Burstable" : "BestEffort");
    struct qos_pod *pod = qos_pod_read(object);
    qos_manager_put(&tree->manager, pod->uid, pod);
}

static inline void start_manager(struct host_tree *tree, int64_t now)
{
    tree->manager = (struct qos_manager){.host_root = tree->root,
                                         .cgroup_root = tree->cgroups,
                                         .state_dir = tree->root,
                                         .cold_start = 3600};
    tree->manager.config = (struct qos_config){now,
                                               1800000000 + now / 1000,
                                               collect_policy_decode(NULL),
                                               qos_policy_decode("{}"),
                                               {48000, 192 * GI},
                                               .reserved = {1000, 4 * GI}};
    add_pod(tree, "web", 0, "'resources':{'requests':{'cpu':'20','memory':'64Gi'}}");
    add_pod(tree, "a", 5000, BATCH("1500", "2500", "3Gi"));
    add_pod(tree, "b", 5500, "'resources':{}");
    add_pod(tree, "c", 5500, "'resources':{}");
}

static inline void host_tree_init(struct host_tree *tree, int variant)
{
    static const int64_t gibibytes[N_CGROUPS] = {33, 13, 20, 4, 4, 7, 2};
    *tree = (struct host_tree){variant & 1,
                               variant >> 1,
                               xstrdup("/tmp/kerf-qos-XXXXXX"),
                               .cpu = {15500, 3000, 12500, 1000, 1000, 1000, 1000},
                               .node_cpu = 17500,
                               .node_memory = 36 * GI};
    assert_non_null(mkdtemp(tree->root));
    tree->cgroups = path_join(tree->root, "sys/fs/cgroup");
    AUTO_FREE char *marker = path_join(tree->cgroups, tree->v2 ? "cgroup.controllers" : "other");
    put(marker, "cpu memory\n");
    for (enum cgroup cgroup = 0; cgroup < N_CGROUPS; cgroup++) {
        const char *total = tree->v2 ? "" : "total_";
        put_in(tree, cgroup, QUOTA, xstrdup(tree->v2 ? "max 100000\n" : "-1\n"));
        if (!tree->v2)
            put_in(tree, cgroup, "cpu.cfs_period_us", "", xstrdup("100000\n"));
        put_in(tree, cgroup, SHARES, xstrdup(tree->v2 ? "1\n" : "2\n"));
        put_in(tree, cgroup, MEMORY, xstrdup(tree->v2 ? "max\n" : "-1\n"));
        put_in(tree, cgroup, "memory.stat", "memory.stat",
               xprintf("anon 7\n%sinactive_anon %" PRId64 "\n%sactive_anon 1000\n"
                       "%sinactive_file 500\n%sactive_file 50\n%sunevictable 24\n",
                       total, max64(gibibytes[cgroup] * GI - 1024, 0), total, total, total, total));
    }
    start_manager(tree, 1000);
}

static inline void host_tree_done(struct host_tree *tree)
{
    struct error err;
    qos_manager_done(&tree->manager);
    file_remove_tree(tree->root, &err);
    free(tree->root);
    free(tree->cgroups);
}

/* Lets time pass, and runs a sync. */
static inline void run_sync(struct host_tree *tree, int seconds)
{
    tree->manager.config.now += seconds * 1000L;
    tree->manager.config.unix_time += seconds;
    tree->node_cpu_ms += tree->node_cpu * seconds;
    for (enum cgroup cgroup = 0; cgroup <= C; cgroup++) {
        int64_t ms = tree->cpu_ms[cgroup] += tree->cpu[cgroup] * seconds;
        put_in(tree, cgroup, "cpuacct.usage", "cpu.stat",
               tree->v2 ? xprintf("usage_usec %" PRId64 "000\nuser_usec 1\n", ms)
                        : xprintf("%" PRId64 "000000\n", ms));
    }
    AUTO_FREE char *stat = path_join(tree->root, "proc/stat");
    AUTO_FREE char *meminfo = path_join(tree->root, "proc/meminfo");
    AUTO_FREE char *times = xprintf("cpu  %" PRId64 " 1 1 %" PRId64 " 5 1 1 9 9 9\ncpu0 1\n",
                                    tree->node_cpu_ms / 10, tree->manager.config.now);
    AUTO_FREE char *bytes =
        xprintf("MemTotal: %" PRId64 " kB\nMemFree: 1 kB\nMemAvailable: %" PRId64 " kB\n",
                192 * GI >> 10, (192 * GI - tree->node_memory) >> 10);
    put(stat, times);
    put(meminfo, bytes);
    qos_manager_sync(&tree->manager);
}

/* The same, for a sync in which nothing may go wrong. */
static inline void pass(struct host_tree *tree, int seconds)
{
    run_sync(tree, seconds);
    assert_string_equal(tree->manager.trouble.text, "");
    for (const struct qos_pod *pod = tree->manager.pods; pod; pod = pod->hh.next)
        assert_null(pod->history.fault);
}
