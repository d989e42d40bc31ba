/* Turns the QoS manager's failures into troubles, and into the health that decides on lending. */
#include <assert.h>

#include "agent/local_pods.h"
#include "agent/troubles.h"
#include "features/colocation/agent/agent.h"

/* A few failures are no trouble: the kernel refuses a quota just after a container has ended. */
enum { FAILED_SYNCS = 3 };

#define EVICTION "eviction"

static const struct trouble_kind limits_not_set = {
    "LimitsNotSet", "limits",
    "The node lends no processors or memory until that is mended. The agent needs /sys/fs/cgroup "
    "writable, with the cpu and memory controllers. If one pod is named, delete it",
    .withholds = false};

static const struct trouble_kind not_reported = {
    "UsageNotReported", "agents",
    "The node's offer to batch pods is out of date. Restore kerf's roles and the NodeMetric CRD "
    "with `helm upgrade`",
    .withholds = false};

static const struct trouble_kind not_normalized = {
    "QuotasNotNormalized", "limits",
    "Pods with a CPU limit get more CPU than the node's normalization ratio allows them. The agent "
    "needs /sys/fs/cgroup and its state folder writable",
    .withholds = false};

/* `why` is NULL if all is well. `pod` is NULL for the node. */
static void report_limits(struct colocation_node_agent *colocation, const struct pod *pod,
                          const char *why, int failures)
{
    if (why && failures >= FAILED_SYNCS) {
        trouble_set(colocation->agent, &limits_not_set, pod, "", "%s limits cannot be set: %s",
                    pod ? "its" : "borrowers'", why);
        colocation->health = QOS_FAILS;
        return;
    }
    trouble_clear(colocation->agent, &limits_not_set, pod, "");
    if (why && colocation->health == QOS_WORKS)
        colocation->health = QOS_IN_DOUBT;
}

/* Reports each failed eviction while memory is short and the pod stays, and then forgets it. */
static void report_evictions(struct colocation_node_agent *colocation, bool short_of_memory)
{
    const char *uid;
    json_t *why;
    void *next;
    json_object_foreach_safe (colocation->failed_evictions, next, uid, why) {
        const struct pod *pod = local_pods_find(colocation->agent, uid);
        if (pod && !pod->leaving && short_of_memory) {
            trouble_set(colocation->agent, &limits_not_set, pod, EVICTION,
                        "the node is short of memory, and this borrower cannot be evicted: %s",
                        json_string_value(why));
            colocation->health = QOS_FAILS;
            continue;
        }
        if (pod)
            trouble_clear(colocation->agent, &limits_not_set, pod, EVICTION);
        json_object_del(colocation->failed_evictions, uid);
    }
}

void colocation_faults_update(struct colocation_node_agent *colocation)
{
    assert(!colocation->manager_is_busy);
    const struct qos_manager *manager = &colocation->manager;
    colocation->health = QOS_WORKS;
    const char *why = NULL;
    if (manager->failures)
        why = manager->trouble.text;
    report_limits(colocation, NULL, why, manager->failures);
    for (const struct qos_pod *managed = manager->pods; managed; managed = managed->hh.next) {
        const struct pod *pod = local_pods_find(colocation->agent, managed->uid);
        if (pod)
            report_limits(colocation, pod, managed->history.fault, managed->history.failures);
    }
    report_evictions(colocation, manager->short_of_memory);
    if (manager->normalize_failures >= FAILED_SYNCS)
        trouble_set(colocation->agent, &not_normalized, NULL, "", "a CFS quota cannot be set: %s",
                    manager->normalize_trouble.text);
    else
        trouble_clear(colocation->agent, &not_normalized, NULL, "");
}

void colocation_faults_clear(struct colocation_node_agent *colocation)
{
    colocation->manager.failures = 0;
    colocation->manager.short_of_memory = false;
    colocation_faults_update(colocation);
    trouble_clear(colocation->agent, &not_reported, NULL, "");
}

void colocation_faults_note_hang(struct colocation_node_agent *colocation)
{
    report_limits(colocation, NULL, "a call to /proc, a cgroup or the state folder hangs",
                  FAILED_SYNCS);
}

/* Only a refusal is a trouble. An outage, or a NodeMetric that was just deleted, mends itself. */
void colocation_faults_note_report(struct colocation_node_agent *colocation,
                                   const struct kube_reply *reply)
{
    if (reply->ok)
        trouble_clear(colocation->agent, &not_reported, NULL, "");
    else if (reply->status == 400 || reply->status == 403 || reply->status == 422)
        trouble_set(colocation->agent, &not_reported, NULL, "",
                    "its NodeMetric cannot be written: %s", reply->why.text);
}
