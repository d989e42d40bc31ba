/*
 * `kerf control`: the process that admits pods, places them for the kube-scheduler beside it, and
 * runs the modules' controllers. It has one event loop and one ledger.
 *
 *   control.c        start-up, readiness and the stop
 *   informers.c      feeds the ledger
 *   lead.c           whether this replica may write
 *   evict.c          carries out preemptions
 *   avoid.c          follows the pods that kubelet rejects, and keeps others off their nodes
 *   hold.c           holds room for large pods that have waited long
 *   requeue.c        has waiting pods scheduled again when room appears
 *   batch.c          hands pods that still wait to the modules that can make room
 *   webhook.c        admission; serving_cert.c keeps its certificate
 *   hooks.c          starts the modules
 *
 * api/extender answers kube-scheduler's calls on top of this.
 */
#pragma once

#include "control/lead.h"
#include "core/feed.h"
#include "core/ledger.h"
#include "core/module.h"
#include "kube/event.h"
#include "kube/informer.h"
#include "kube/watch.h"

#define EXTENDER_ADDRESS "127.0.0.1:9396"

/*
 * How long an assumed allocation lasts, since kube-scheduler does not tell of a rollback. A pod
 * whose allocation has expired is fitted again at its bind.
 */
enum { ASSUME_MS = 30000 };

/* With so many pods waiting, control spends less on each: see docs/placement.md. */
enum { BACKLOG_PODS = 200 };

struct control_options {
    const char *kubeconfig, *namespace, *identity;
    const char *listen, *extender_listen, *webhook_listen;
    const char *webhook_name, *webhook_secret;
    int64_t certificate_lifetime;
    struct strings config_files, without;
};

struct control {
    struct control_options options;
    struct settings settings;
    struct kube kube;
    struct ledger ledger;

    struct informer *nodes, *pods, *leases;
    struct source_informer {
        struct control *control;
        const struct ledger_source *source;
        struct informer *informer;
    } sources[MAX_LEDGER_SOURCES];
    size_t n_sources;
    struct lead lead;
    bool was_synced, was_acting;
    bool has_listed; /* every watch has ended a list, those of the features too */
    struct avoidance *avoidance;
    void *module_states[MAX_MODULES]; /* by module_index(); NULL for one that is off */

    struct http_server *webhook;
    struct serving_cert *serving_cert;
    struct queue *requeues, *evictions;
    uint64_t generation_seen, scan_since; /* what the last scan began at, and what it covers */
    struct retry_pace {
        uint64_t unplaced, touches; /* at the last tick, and since then */
        bool is_brisk;              /* kube-scheduler is going through a backlog by itself */
    } retries;
    size_t n_waiting; /* as of the last tick, or more */
    struct timer *tick, *stop, *batch, *scan;
    int64_t batch_opened; /* 0 while none is open */
    int64_t stopping_since;
    int binds_in_flight;

    struct {
        uint64_t placed, unplaced, bound, unbound, evicted, admitted, denied, rejected, misread;
    } counts;
};

/* Returns the process's one control, which does nothing before control_run(). NULL on failure. */
struct control *control_start(const struct control_options *options, struct error *err);

/* Runs until it is told to stop. */
void control_run(struct control *control);

static inline struct object_ref pod_ref(const struct pod *pod)
{
    return (struct object_ref){"Pod", pod->namespace, pod->name, pod->uid};
}

/* The caller frees it. */
static inline char *pod_path(struct object_ref pod, const char *rest)
{
    return xprintf("/api/v1/namespaces/%s/pods/%s%s", pod.namespace, pod.name, rest);
}

static inline bool control_has_backlog(const struct control *control)
{
    return control->n_waiting >= BACKLOG_PODS;
}

void informers_start(struct control *control);

/* Lists anew the pods, and all else that holds bookings. */
void informers_relist_bookings(struct control *control);
bool control_is_synced(const struct control *control);

/* False as soon as the lead may have lapsed. */
bool control_is_leading(const struct control *control);

/* True while this replica leads on a synced ledger. Only then may a controller write. */
bool control_may_act(const struct control *control);

/* Why control_may_act() is false. The caller frees it. */
char *control_why_inactive(const struct control *control);

void hold_start(struct control *control);

/* A round of holding room (sched/reserve.h) on control's ledger, at the present time. */
struct reserve_round hold_round(struct control *control);

void avoid_start(struct control *control);

/* Call it with a Node that the ledger has just taken. */
void avoid_put_node(struct control *control, struct node *node, const json_t *object);

/* Call it when kubelet has admitted a pod, with the pod as the ledger had it before. */
void avoid_note_admitted(struct control *control, const struct pod *pod);
void avoid_resume(struct control *control);

/* Starts or continues making room for a pod that has victims. */
void evict_for(struct control *control, const struct pod_info *info);

void requeue_start(struct control *control);

/* Changes a waiting pod, which has kube-scheduler try it again. */
void requeue_touch(struct control *control, const struct pod *pod, kube_done_fn *done, void *arg);

/* Starts to look for waiting pods that fit on a node that has gained room since the last scan. */
void requeue_scan(struct control *control);

/* Requeues the pods of a batch that have room now, and sets their places to NULL. */
void requeue_from_batch(struct control *control, struct pod_info **waiting, size_t count);

/* Requeues a waiting pod whose chances have changed in a way that no node's generation shows. */
void requeue_anyway(struct control *control, struct pod_info *info);

/* Requeues a waiting pod after this time, if it has room then. */
void requeue_after(struct control *control, const struct pod_info *info, int64_t delay_ms);

/* Requeues a waiting pod that a rollout has made to take the place of this one. */
void requeue_successor(struct control *control, const struct pod *leaving);

/* Opens a batch of waiting pods, unless one is open. A `newcomer` keeps it open for longer. */
void batch_open(struct control *control, bool newcomer);

/* For struct probes; the argument is the control. */
void metrics_write(void *arg, struct buf *out);
bool metrics_write_part(void *arg, size_t part, struct buf *out);

int webhook_start(struct control *control, struct error *err);

struct serving_cert *serving_cert_start(struct control *control);

/* True while webhook calls can be answered, or when there is no webhook to answer for. */
bool serving_cert_is_ready(const struct serving_cert *cert);
