/* Runs the QoS manager's syncs off the loop, evicts its victims, and reports the node's usage. */
#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "agent/local_pods.h"
#include "base/file.h"
#include "base/log.h"
#include "base/threads.h"
#include "features/colocation/agent/agent.h"
#include "net/loop.h"

enum {
    SYNC_MS = 1000,
    IDLE_MS = 5000, /* the interval while there is nothing to measure or limit */
    LATE_MS = 10000,
    FIRST_REPORT_MS = 10000,
    STOP_MS = 2000,

    /* While kubelet restarts, our Lease is released, and only reports show that we still run. */
    KUBELET_RESTART_MS = 120000,
    FAST_REPORT_MS = 2000,
};

static const struct field_mask metric_spec_mask[] = {
    KEEP_IN("metadata", KEEP("resourceVersion"), KEEP_IN("annotations", KEEP(METRIC_QOS_POLICY))),
    KEEP("spec"),
    {0},
};

void colocation_sync_put_pod(struct colocation_node_agent *colocation, const char *uid,
                             const json_t *object)
{
    struct qos_pod *pod = NULL;
    if (object)
        pod = qos_pod_read(object);
    if (!colocation->manager_is_busy) {
        qos_manager_put(&colocation->manager, uid, pod);
        return;
    }
    struct pending_pod_update *update;
    HASH_FIND_STR(colocation->pending_updates, uid, update);
    if (!update) {
        update = NEW(pending_pod_update);
        update->uid = xstrdup(uid);
        HASH_ADD_KEYPTR(hh, colocation->pending_updates, update->uid, strlen(uid), update);
    }
    qos_pod_free(update->pod);
    update->pod = pod;
}

static void apply_pending_updates(struct colocation_node_agent *colocation)
{
    struct pending_pod_update *update = colocation->pending_updates;
    HASH_CLEAR(hh, colocation->pending_updates);
    for (struct pending_pod_update *next; update; update = next) {
        next = update->hh.next;
        qos_manager_put(&colocation->manager, update->uid, update->pod);
        free(update->uid);
        free(update);
    }
}

struct pressure_eviction {
    struct colocation_node_agent *colocation;
    char *uid;
    enum eviction_policy policy;
};

/* 404 and 409 say that the pod has gone already. */
static void evicted(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct pressure_eviction *eviction = arg;
    struct colocation_node_agent *colocation = eviction->colocation;
    if (reply->ok)
        colocation->evictions[eviction->policy]++;
    bool was_refused = !reply->ok && reply->status != 404 && reply->status != 409;
    const struct pod *pod = local_pods_find(colocation->agent, eviction->uid);
    if (was_refused && pod && eviction->policy != BE_MEMORY_EVICT) {
        event_raise(&colocation->agent->kube,
                    (struct object_ref){"Pod", pod->namespace, pod->name, pod->uid}, true,
                    "EvictionFailed", "%s cannot evict it: %s",
                    eviction_policy_names[eviction->policy], reply->why.text);
    } else if (was_refused) {
        struct error why = reply->why;
        text_make_printable(why.text);
        json_object_set_new(colocation->failed_evictions, eviction->uid, json_string(why.text));
    }
    free(eviction->uid);
}

static void explain_eviction(struct kube *kube, const struct qos_manager *manager,
                             const struct qos_pod *pod)
{
    const struct qos_policy *policy = &manager->config.qos_policy;
    struct object_ref ref = {"Pod", pod->namespace, pod->name, pod->uid};
    struct eviction_cause cause = pod->history.cause;
    enum native_resource native = NATIVE_MEMORY;
    switch (cause.policy) {
    case BE_CPU_EVICT:
        event_raise(kube, ref, true, "CPUPressure",
                    "evicting it: the node's BE pods get too little of the batch-cpu that they "
                    "request, and cpuEvictBESatisfactionLowerPercent is %d",
                    policy->evictions.satisfaction_lower);
        return;
    case CPU_EVICT:
        event_raise(kube, ref, true, "CPUPressure",
                    "evicting it: too much of the node's CPU is in use, and "
                    "cpuEvictThresholdPercent is %d",
                    policy->evictions.cpu);
        return;
    case CPU_ALLOCATABLE_EVICT:
        native = NATIVE_CPU;
        __attribute__((fallthrough));
    case MEMORY_ALLOCATABLE_EVICT:
        event_raise(kube, ref, true, "AllocatableExceeded",
                    "evicting it: the node now offers %" PRId64
                    " of %s, its pods request more than "
                    "%d%% of that, and that is %sAllocatableEvictThresholdPercent",
                    manager->config.published[cause.resource], koord_resource_names[cause.resource],
                    policy->evictions.allocatable[native], native_resource_names[native]);
        return;
    default:
        event_raise(kube, ref, true, "MemoryPressure",
                    "evicting it: %" PRId64 "%% of the node's memory is in use, and "
                    "memoryEvictThresholdPercent is %d",
                    manager->memory_percent, policy->evict);
    }
}

static void evict_victims(struct colocation_node_agent *colocation)
{
    const struct qos_manager *manager = &colocation->manager;
    struct kube *kube = &colocation->agent->kube;
    for (size_t i = 0; i < manager->victims.count; i++) {
        const struct qos_pod *pod = qos_manager_find(manager, manager->victims.items[i]);
        explain_eviction(kube, manager, pod);
        struct pressure_eviction *eviction = NEW(pressure_eviction);
        *eviction =
            (struct pressure_eviction){colocation, xstrdup(pod->uid), pod->history.cause.policy};
        kube_evict(kube, pod->namespace, pod->name, pod->uid, evicted, eviction);
    }
}

static void reported(void *arg, const struct kube_reply *reply)
{
    struct colocation_node_agent *colocation = arg;
    colocation->reporting = false;
    if (reply->ok)
        colocation->is_empty = colocation->sent_empty;
    else
        log_warn("cannot report the node's usage: %s", reply->why.text);
    colocation_faults_note_report(colocation, reply);
}

static bool report_is_due(struct colocation_node_agent *colocation, bool empty)
{
    int64_t now = now_ms(), interval = colocation->manager.config.collect.interval * 1000L;
    if (device_plugin_is_linked(colocation->agent->plugin))
        colocation->linked_at = now;
    else if (colocation->linked_at && now - colocation->linked_at < KUBELET_RESTART_MS)
        interval = min64(interval, FAST_REPORT_MS);
    if (empty != colocation->is_empty)
        interval = min64(interval, FAST_REPORT_MS);
    int64_t due = colocation->started_at + min64(interval, FIRST_REPORT_MS);
    if (colocation->reported_at)
        due = colocation->reported_at + interval;
    return now >= due - SYNC_MS / 2;
}

/*
 * A node whose borrowers cannot be limited must not lend, so it sends an empty report. That is also
 * the only kind of report that can be made while the manager is busy.
 */
static void report(struct colocation_node_agent *colocation)
{
    struct agent *agent = colocation->agent;
    bool empty = colocation->health == QOS_FAILS;
    if (!report_is_due(colocation, empty) || colocation->health == QOS_IN_DOUBT ||
        colocation->reporting || !informer_object(colocation->metric) ||
        !colocation_is_node_agent(colocation))
        return;
    json_t *status;
    if (empty)
        status = node_metric_sign(json_pack("{ss}", "updateTime", timestamp_now().text));
    else
        status = qos_manager_status(&colocation->manager, colocation_gpu_usage, colocation);
    if (!status)
        return;
    AUTO_FREE char *path = xprintf(NODE_METRICS "/%s/status", agent->options.node);
    colocation->reported_at = now_ms();
    colocation->reporting = true;
    colocation->sent_empty = empty;
    kube_write(&agent->kube, "PATCH", path,
               json_pack("[{ss ss so}]", "op", "add", "path", "/status", "value", status), reported,
               colocation);
}

static void run_sync(void *arg)
{
    struct colocation_node_agent *colocation = arg;
    qos_manager_sync(&colocation->manager);
    colocation->in_sync = false;
}

/* Until the late sync ends, begin_sync() calls this again each time that the timer fires. */
static void sync_is_late(void *arg)
{
    struct colocation_node_agent *colocation = arg;
    colocation_faults_note_hang(colocation);
    report(colocation);
    timer_set(colocation->next_sync, SYNC_MS);
}

static void sync_ended(void *arg)
{
    struct colocation_node_agent *colocation = arg;
    const struct qos_manager *manager = &colocation->manager;
    colocation->manager_is_busy = false;
    colocation->quota = manager->quota;
    colocation_faults_update(colocation);
    evict_victims(colocation);
    report(colocation);
    apply_pending_updates(colocation);
    timer_set(colocation->next_sync, manager->config.now + SYNC_MS - now_ms());
}

static void warn_of_forbidden(struct colocation_node_agent *colocation)
{
    const struct qos_manager *manager = &colocation->manager;
    unsigned idle =
        manager->forbidden & eviction_policies_on(&manager->config.qos_policy.evictions);
    for (enum eviction_policy policy = 0; policy < N_EVICTION_POLICIES; policy++)
        if (idle & ~colocation->warned_of & POLICY_BIT(policy))
            log_warn("the thresholds of %s have no effect, because --evictions-off names it",
                     eviction_policy_names[policy]);
    colocation->warned_of = idle;
}

static void begin_sync(void *arg)
{
    struct colocation_node_agent *colocation = arg;
    struct agent *agent = colocation->agent;
    struct qos_manager *manager = &colocation->manager;
    if (colocation->manager_is_busy) {
        if (now_ms() - manager->config.now >= LATE_MS)
            sync_is_late(colocation);
        return;
    }
    /* Only the first sync waits for the API server. Later ones use what it last said. */
    if (!manager->started &&
        !(local_pods_are_synced(agent) && informer_is_synced(colocation->metric))) {
        timer_set(colocation->next_sync, SYNC_MS / 10);
        return;
    }
    const json_t *metric = NULL;
    if (colocation_is_node_agent(colocation))
        metric = informer_object(colocation->metric);
    int32_t ratio = RATIO_ABSENT;
    if (colocation_is_node_agent(colocation))
        ratio = node_ratios_read(agent_node(agent)).normalization;
    if (!metric && !manager->limiting && ratio <= RATIO_ONE && !manager->normalizing) {
        colocation->started_at = colocation->reported_at = 0;
        colocation_faults_clear(colocation);
        timer_set(colocation->next_sync, IDLE_MS);
        return;
    }
    struct koord_node_facts facts;
    struct error ignored; /* control reports a malformed annotation */
    koord_node_facts_read(agent_node(agent), &facts, &ignored);
    manager->config = (struct qos_config){
        .now = now_ms(),
        .unix_time = time(NULL),
        .collect = collect_policy_decode(json_at(metric, "spec", "metricCollectPolicy")),
        .qos_policy =
            qos_policy_decode(json_text_at(metric, "metadata", "annotations", METRIC_QOS_POLICY)),
        .capacity = facts.capacity,
        .reserved = facts.reserved,
        .normalization = ratio,
    };
    memcpy(manager->config.published, facts.published, sizeof manager->config.published);
    warn_of_forbidden(colocation);
    if (!colocation->started_at)
        colocation->started_at = manager->config.now;
    colocation->manager_is_busy = true;
    colocation->in_sync = true;
    loop_offload(run_sync, sync_ended, sync_is_late, LATE_MS, colocation);
}

static void metric_changed(void *arg)
{
    struct colocation_node_agent *colocation = arg;
    colocation_topology_update(colocation);
    if (!colocation->started_at)
        timer_set(colocation->next_sync, 0);
}

void colocation_sync_start(struct colocation_node_agent *colocation)
{
    struct agent *agent = colocation->agent;
    AUTO_FREE char *marker = path_join(agent->options.state_dir, LIMITING_FILE);
    colocation->manager.limiting = file_exists(marker);
    AUTO_FREE char *other_marker = path_join(agent->options.state_dir, NORMALIZING_FILE);
    colocation->manager.normalizing = file_exists(other_marker);
    colocation->next_sync = timer_new(begin_sync, colocation);
    colocation->metric = informer_start_one(&agent->kube, NODE_METRICS, agent->options.node,
                                            metric_spec_mask, metric_changed, colocation);
}

static void stop_manager(void *manager)
{
    qos_manager_stop(manager);
}

void colocation_sync_stop(struct colocation_node_agent *colocation)
{
    for (int64_t end = now_ms() + STOP_MS; colocation->in_sync && now_ms() < end;)
        usleep(1000);
    timer_cancel(colocation->next_sync);
    if (colocation->in_sync ||
        !threads_run(stop_manager, (void *[]){&colocation->manager}, 1, STOP_MS))
        log_warn("a call to a cgroup hangs, so borrowers may stay squeezed until the next agent");
}
