/*
 * Colocation in `kerf control`.
 *
 * The controller has a record for each node, which the informers update. Whenever a record changes,
 * and in a periodic sweep, it compares what the Node and the NodeMetric should say with what they
 * do say, and queues a write for each that differs. Only the leader writes.
 *
 *   hooks.c      flags, hooks and metrics
 *   config.c     follows the ConfigMap
 *   nodes.c      follows Nodes, NodeMetrics, Devices and NodeResourceTopologies
 *   publish.c    writes the lent resources to each Node, and the agent's config to its NodeMetric
 *   zones.c      writes the batch resources of each NUMA zone
 *   admission.c  edits and validates pods
 *   priority_classes.c  follows the PriorityClasses, and creates Koordinator's
 */
#pragma once

#include "control/hooks.h"
#include "features/colocation/plan/reclaim.h"
#include "kube/informer.h"
#include "kube/queue.h"

/* The record stays while any of the four objects of that name exists. */
struct colocation_node {
    char *name;
    char *uid; /* of the Node; NULL if there is none */
    struct koord_node_facts facts;
    const struct colocation_strategy *strategy; /* interned; NULL until there has been a Node */
    struct node_metric *metric;                 /* NULL if there is none */
    struct koord_device_totals *devices;        /* likewise */
    struct node_topology *topology;             /* likewise */

    uint32_t config_epoch;     /* of the config that `strategy` was made from */
    int64_t reported_at;       /* when the metric's updateTime was last seen to change */
    int64_t agent_away_since;  /* 0 while the node's agent is there */
    int64_t node_written_at;   /* 0 for never */
    int64_t zones_written_at;  /* likewise */
    int64_t no_ratio_since;    /* 0 unless it is to be normalized and has no ratio */
    int64_t metric_written_at; /* 0 once the informer has shown the NodeMetric again */
    uint64_t degraded_hash; /* of the last reason for lending nothing, so that it is raised once */
    bool is_lending;        /* at the last calculation */
    bool warned_of_ratio, warned_of_webhook;
    bool node_was_deleted; /* and its NodeMetric has yet to be deleted */
    UT_hash_handle hh;
};

struct colocation_controller {
    struct control *control;
    unsigned calculations; /* from reclaim_select() */
    bool publish_gpu_shared, keep_resources;
    enum koord_pods { KOORD_PODS_AUTO, KOORD_PODS_GPU, KOORD_PODS_ALL, KOORD_PODS_NONE } koord_pods;

    const char *config_namespace, *config_name;
    struct informer *config_map;
    struct colocation_layers config[N_CONFIG_KEYS];
    char *config_text[N_CONFIG_KEYS]; /* the last valid text of each key; NULL if there was none */
    uint32_t config_epoch;            /* counts the changes of the config */
    bool cluster_lends;
    bool has_unraised_warning;
    struct queue *reread;

    struct colocation_node *nodes; /* by name */
    struct informer *metrics, *devices;
    struct informer *topologies; /* NULL until there is a NodeMetric */
    struct queue *node_writes, *metric_writes, *zone_writes;
    struct timer *sweep;
    uint64_t n_node_writes;

    /* These are set only where the webhook runs. */
    struct informer *profiles, *priority_classes;
    struct informer *quotas, *limit_ranges;            /* NULL until there is a profile */
    struct informer *koord_deployments, *koord_leases; /* those named koord-scheduler */
    struct queue *new_classes;                         /* NULL if none are to be created */
    json_t *namespace_labels; /* labels_join() of each namespace, by name */
    struct timer *scope_check;
};

/* config.c */

void colocation_config_start(struct colocation_controller *controller);

/* Raises the events about the config again, which a replica that did not lead has only logged. */
void colocation_config_resume(void *arg);

/* nodes.c */

void colocation_nodes_start(struct colocation_controller *controller);
struct colocation_node *colocation_node_find(const struct colocation_controller *controller,
                                             const char *name);

/* `object` is the Node, or NULL if it is gone. */
void colocation_node_put(struct colocation_controller *controller, const char *name,
                         const json_t *object);

/* Works out the node's strategy from its Node `object`, under the present config. */
void colocation_node_configure(struct colocation_controller *controller,
                               struct colocation_node *node, const json_t *object);

/* publish.c */

void colocation_publish_start(struct colocation_controller *controller);

/* Queues a write of the Node and of its NodeMetric, for each that needs it. */
void colocation_queue_writes(struct colocation_controller *controller,
                             struct colocation_node *node);

/* Returns false if nothing may be written for the node now. */
bool colocation_read_input(const struct colocation_controller *controller,
                           struct colocation_node *node, struct reclaim_input *ret);

/* The age of a write, for which `at` is 0 if there was none. */
static inline int64_t seconds_since(int64_t at)
{
    if (!at)
        return INT64_MAX;
    return (now_ms() - at) / 1000;
}

/* zones.c */

void colocation_zones_start(struct colocation_controller *controller);
void colocation_queue_zones(struct colocation_controller *controller, struct colocation_node *node);

/* admission.c */

void colocation_admission_start(struct colocation_controller *controller);
bool colocation_awaits_objects(const void *state, const struct admission_request *admission);
int colocation_mutate(void *state, struct admission_request *admission, struct error *err);
int colocation_validate(void *state, struct admission_request *admission, struct error *err);

/* priority_classes.c */

void colocation_priority_classes_start(struct colocation_controller *controller, bool creates);

/* hooks.c */

extern const struct control_hooks colocation_control;
extern const struct flag colocation_control_flags[];
