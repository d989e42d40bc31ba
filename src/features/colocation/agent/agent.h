/*
 * Colocation in `kerf agent`.
 *
 * While the node has a NodeMetric, the agent runs a sync of the QoS manager (qos_manager.h) about
 * once a second, on a thread. Back on the loop it evicts the victims, and reports the node's usage
 * when that is due. If limits cannot be set it sends an empty report, which ends lending.
 *
 *   hooks.c    flags, hooks and metrics
 *   sync.c     runs the QoS manager, and carries its results to the API server
 *   faults.c   decides whether the borrowers' limits work, and reports the trouble if not
 *   devices.c  Koordinator's Device object, and the cards' part of the node's usage
 *   topology.c the NodeResourceTopology, from what host_cpus.c reads
 *   cgroup.c   reads /proc, and reads and writes cgroups
 */
#pragma once

#include <uthash.h>

#include "agent/hooks.h"
#include "features/colocation/agent/host_cpus.h"
#include "features/colocation/agent/qos_manager.h"
#include "kube/queue.h"

struct colocation_node_agent {
    struct agent *agent;
    enum { NODE_AGENT_AUTO, NODE_AGENT_KERF, NODE_AGENT_KOORDLET } node_agent;
    struct strings koordlets; /* the UIDs of their pods on this node */

    struct qos_manager manager;
    _Atomic bool in_sync;       /* a thread is working on the manager */
    bool manager_is_busy;       /* from the start of a sync until the loop has heard of its end */
    struct pending_pod_update { /* a change of a pod that came while the manager was busy */
        char *uid;
        struct qos_pod *pod; /* NULL if the pod is gone */
        UT_hash_handle hh;
    } * pending_updates;
    struct informer *metric;
    struct timer *next_sync;
    enum qos_health {
        QOS_WORKS,
        QOS_IN_DOUBT, /* something failed, but not yet for long enough to be a trouble */
        QOS_FAILS,
    } health;
    json_t *failed_evictions;        /* the reasons by pod UID, kept while memory is short */
    int64_t started_at, reported_at; /* the first sync and the last report; 0 if none */
    int64_t linked_at;               /* when the device plugin was last seen connected to kubelet */
    bool reporting;                  /* a report is on its way to the API server */
    bool sent_empty, is_empty;       /* of the last report sent, and of the last one accepted */
    int64_t quota;                   /* a copy of the manager's, which can be read during a sync */
    uint64_t evictions[N_EVICTION_POLICIES];
    unsigned warned_of; /* the policies that are configured and forbidden, as last logged */

    struct informer *device; /* NULL until the node has listed cards */
    struct queue *device_writer;
    struct timer *device_start;

    struct topology_supplier {
        struct informer *informer; /* NULL until the node has had a NodeMetric */
        struct queue *writer;
        struct timer *next_read;
        struct host_cpus cpus, being_read; /* a thread fills the second */
        bool has_settled;                  /* the object has been seen to need no write */
    } topology;
};

/* False where Koordinator's own agent measures the node and limits its borrowers. */
static inline bool colocation_is_node_agent(const struct colocation_node_agent *colocation)
{
    return colocation->node_agent == NODE_AGENT_KERF ||
           (colocation->node_agent == NODE_AGENT_AUTO && !colocation->koordlets.count);
}

void colocation_sync_start(struct colocation_node_agent *colocation);
void colocation_sync_put_pod(struct colocation_node_agent *colocation, const char *uid,
                             const json_t *object);
void colocation_sync_stop(struct colocation_node_agent *colocation);

/* These set `health`, and the trouble LimitsNotSet. The first two need an idle manager. */
void colocation_faults_update(struct colocation_node_agent *colocation);
void colocation_faults_clear(struct colocation_node_agent *colocation);
void colocation_faults_note_hang(struct colocation_node_agent *colocation);

/* Sets or clears the trouble UsageNotReported. */
void colocation_faults_note_report(struct colocation_node_agent *colocation,
                                   const struct kube_reply *reply);

void colocation_devices_start(struct colocation_node_agent *colocation);

/* Call it when the NodeMetric has changed, or who is the node's agent. */
void colocation_topology_update(struct colocation_node_agent *colocation);

/* These are callbacks, whose `arg` is the struct colocation_node_agent. */
void colocation_write_device(void *arg);
json_t *colocation_gpu_usage(void *arg, const char *uid); /* for qos_manager_status() */

extern const struct agent_hooks colocation_agent;
extern const struct flag colocation_agent_flags[];
