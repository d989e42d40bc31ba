/* Colocation's flags, hooks and metrics in the agent. */
#include "agent/local_pods.h"
#include "base/duration.h"
#include "base/file.h"
#include "base/log.h"
#include "base/metrics.h"
#include "features/colocation/agent/agent.h"

static struct {
    const char *cgroup_root, *node_agent, *cold_start, *evictions_off;
} options = {NULL, "auto", "24h", ""};

const struct flag colocation_agent_flags[] = {
    {"cgroup-root", "DIR", "the host's cgroups, if not at sys/fs/cgroup under --host-root",
     &options.cgroup_root, NULL},
    {"node-agent", "WHO", "who measures the node and limits batch pods: kerf, koordlet or auto",
     &options.node_agent, NULL},
    {"prediction-cold-start-duration", "TIME", "watch a pod this long before its peak counts",
     &options.cold_start, NULL},
    {"evictions-off", "LIST", "lending's policies of eviction that never act, such as MemoryEvict",
     &options.evictions_off, NULL},
    {0},
};

static void *start(struct agent *agent, struct error *err)
{
    static struct colocation_node_agent colocation;
    static const char *const agents[] = {"auto", "kerf", "koordlet"};
    int32_t cold_start;
    while (colocation.node_agent < LENGTH(agents) &&
           !streq(options.node_agent, agents[colocation.node_agent]))
        colocation.node_agent++;
    if (colocation.node_agent == LENGTH(agents)) {
        error_write(err, "--node-agent must be kerf, koordlet or auto");
        return NULL;
    }
    if (!duration_parse(options.cold_start, &cold_start)) {
        error_write(err, "--prediction-cold-start-duration must be a time such as 30s or 1h30m, of "
                         "at most 277h");
        return NULL;
    }
    unsigned forbidden;
    if (eviction_policies_parse(options.evictions_off, &forbidden, err) < 0) {
        error_prepend(err, "--evictions-off");
        return NULL;
    }
    colocation.agent = agent;
    colocation.quota = CGROUP_UNLIMITED;
    colocation.failed_evictions = json_object();
    colocation.manager = (struct qos_manager){.host_root = agent->options.host_root,
                                              .cgroup_root = options.cgroup_root,
                                              .state_dir = agent->options.state_dir,
                                              .cold_start = cold_start,
                                              .forbidden = forbidden};
    if (!options.cgroup_root)
        colocation.manager.cgroup_root = path_join(agent->options.host_root, "sys/fs/cgroup");
    return &colocation;
}

static void take_over(void *colocation)
{
    colocation_sync_start(colocation);
    colocation_devices_start(colocation);
}

/* Keeps the list of ready pods of koordlet, Koordinator's agent, that run on this node. */
static void note_koordlet(struct colocation_node_agent *colocation, const char *uid,
                          const json_t *object)
{
    const json_t *owner = json_array_get(json_at(object, "metadata", "ownerReferences"), 0);
    const struct pod *pod = local_pods_find(colocation->agent, uid);
    bool is_koordlet = pod && pod->ready &&
                       streq(json_text_at(object, "metadata", "namespace"), "koordinator-system") &&
                       streq(json_text_at(owner, "kind"), "DaemonSet") &&
                       streq(json_text_at(owner, "name"), "koordlet");
    if (is_koordlet == strings_has(&colocation->koordlets, uid))
        return;
    AUTO(strings) old = colocation->koordlets;
    colocation->koordlets = (struct strings){0};
    for (size_t i = 0; i < old.count; i++)
        if (!streq(old.items[i], uid))
            strings_add(&colocation->koordlets, old.items[i]);
    if (is_koordlet)
        strings_add(&colocation->koordlets, uid);
    log_info("%s measures and guards this node",
             colocation_is_node_agent(colocation) ? "kerf" : "koordlet");
    colocation_write_device(colocation);
    colocation_topology_update(colocation);
}

static void pod_changed(void *state, const char *uid, const json_t *object)
{
    struct colocation_node_agent *colocation = state;
    note_koordlet(colocation, uid, object);
    colocation_sync_put_pod(colocation, uid, object);
}

static void write_metrics(void *state, struct buf *out)
{
    const struct colocation_node_agent *colocation = state;
    const uint64_t *evictions = colocation->evictions;
    metric_single(out, "kerf_lending_evictions_total", "Pods evicted under memory pressure.",
                  (double)(evictions[BE_MEMORY_EVICT] + evictions[MEMORY_EVICT]));
    metric_single(out, "kerf_lending_cpu_evictions_total", "Pods evicted under CPU pressure.",
                  (double)(evictions[BE_CPU_EVICT] + evictions[CPU_EVICT]));
    metric_single(out, "kerf_lending_allocation_evictions_total",
                  "Pods evicted because the node offers less than they request.",
                  (double)(evictions[CPU_ALLOCATABLE_EVICT] + evictions[MEMORY_ALLOCATABLE_EVICT]));
    if (colocation->quota != CGROUP_UNLIMITED)
        metric_single(out, "kerf_lending_best_effort_cores", "What the borrowers may use together.",
                      (double)colocation->quota / CFS_PERIOD);
}

static void stop(void *colocation)
{
    colocation_sync_stop(colocation);
}

const struct agent_hooks colocation_agent = {.start = start,
                                             .take_over = take_over,
                                             .node_changed = colocation_write_device,
                                             .cards_changed = colocation_write_device,
                                             .pod_changed = pod_changed,
                                             .pods_synced = colocation_write_device,
                                             .metrics = write_metrics,
                                             .stop = stop};
