/*
 * Lending in control.
 *
 *   part.c       flags and hooks
 *   config.c     follows the ConfigMap
 *   sites.c      follows Nodes, NodeMetrics and Devices
 *   publish.c    writes the offer to each Node, and the agent's orders to its NodeMetric
 *   admission.c  rewrites and checks pods
 */
#pragma once

#include "control/parts.h"
#include "kube/queue.h"
#include "kube/shelf.h"
#include "plan/reclaim.h"

/* It stays while any of its three objects exists. */
struct site {
    char *name;
    char *uid; /* of the Node; NULL if there is none */
    struct node_facts facts;
    struct strategy strategy;
    struct node_metric *metric;
    struct device_totals *devices;

    uint32_t config_epoch; /* `strategy` is current if this is */
    uint32_t metric_epoch, device_epoch;
    int64_t reported_at;            /* when the metric's updateTime was last seen to move */
    int64_t away_since;             /* of the node's agent; 0 while it is there */
    int64_t written_at, ordered_at; /* to the Node and to the NodeMetric; 0 for never */
    uint64_t excuse;                /* a hash of the last reason given for lending nothing */
    bool lending;                   /* at the last look */
    bool node_went;                 /* and its NodeMetric has yet to follow */
    UT_hash_handle hh;
};

struct lend {
    struct control *control;
    unsigned calculations;
    bool offer_gpu_shared, keep_resources;
    enum koord_pods { KOORD_PODS_GPU, KOORD_PODS_ALL, KOORD_PODS_NONE } koord_pods;

    const char *config_namespace, *config_name;
    struct mirror config_map;
    struct layers config[N_CONFIG_KEYS];
    char *config_text[N_CONFIG_KEYS]; /* of the last good one; NULL if there was none */
    uint32_t config_epoch;
    bool cluster_lends;
    struct queue *reread;

    struct site *sites;
    struct watch *metrics, *devices;
    uint32_t metric_epoch, device_epoch;
    struct queue *offers, *orders;
    struct timer *sweep;
    uint64_t writes;

    struct shelf profiles, priority_classes;
    json_t *namespaces, *arriving_namespaces; /* labels_join() of each, by name */
};

void lend_config_start(struct lend *lend);

void sites_start(struct lend *lend);
struct site *sites_find(const struct lend *lend, const char *name);

/* No object if the Node is gone. */
void sites_put_node(struct lend *lend, const char *name, const json_t *object);

/* Works out a site's strategy from its Node, under the present config. */
void site_configure(struct lend *lend, struct site *site, const json_t *object);

void lend_publish_start(struct lend *lend);

/* Queues whatever writes the site needs. */
void lend_consider(struct lend *lend, struct site *site);

void lend_admission_start(struct lend *lend);
int lend_mutate(void *state, struct review *review, struct error *err);
int lend_validate(void *state, struct review *review, struct error *err);
