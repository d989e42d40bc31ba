/*
 * `kerf control`: the state that its parts share.
 *
 *   control.c     start-up, readiness, metrics, the stop
 *   sync.c        watches that feed the ledger, and leadership
 *   extender.c    the calls of kube-scheduler, which filter.c and bind.c answer
 *   evict.c       carries out preemptions
 *   retry.c       has refused pods tried again when room appears
 *   waiting.c     hands pods that still wait to the parts that can make room
 *   webhook.c     admission; serving_cert.c keeps its certificate
 *   parts.c       the features that can be switched off
 */
#pragma once

#include "control/offered.h"
#include "kube/event.h"
#include "kube/watch.h"
#include "model/ledger.h"

#define EXTENDER_ADDRESS "127.0.0.1:9396"

enum { N_CONTROL_PARTS = 4 };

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

    struct watch *nodes, *pods, *leases;
    struct rule_watch {
        struct control *control;
        enum rule_kind kind;
        struct watch *watch;
    } rules[N_RULE_KINDS];
    char *leader; /* the holder of the scheduler's Lease; NULL if there is no such Lease */
    bool leader_seen, was_whole, was_acting;
    void *parts[N_CONTROL_PARTS]; /* their states; NULL for one that is switched off */

    struct http_server *extender, *webhook;
    struct serving_cert *serving_cert;
    struct choice {
        char *uid;   /* of the pod whose node the scheduler is choosing; NULL if there is none */
        char *names; /* as offered_read() takes them */
        int64_t since;
    } choice;
    struct node_index index;
    struct queue *retries, *evictions;
    uint64_t gains_seen;
    struct timer *tick, *stop, *batch;
    int64_t batch_opened; /* 0 while none is open */
    int64_t stopping_since;
    int binds_in_flight;

    struct {
        uint64_t placed, unplaced, bound, unbound, evicted, admitted, denied;
    } counts;
};

/* Runs until it is told to stop. */
int control_run(const struct control_options *options, struct error *err);

static inline struct subject pod_subject(const struct pod *pod)
{
    return (struct subject){"Pod", pod->namespace, pod->name, pod->uid};
}

/* The caller frees it. */
static inline char *pod_path(struct subject pod, const char *rest)
{
    return xprintf("/api/v1/namespaces/%s/pods/%s%s", pod.namespace, pod.name, rest);
}

/*
 * A re-cut harms nobody, so it is considered before any eviction, unless a preemption has begun.
 * `node` may be NULL.
 */
static inline bool awaits_recut(const struct entry *entry, const struct node *node)
{
    return entry->pod->n_units && !entry->unserved && !entry->pod->is_daemon &&
           !entry->pod->nominated && node && node->offer.cutting;
}

static inline bool victims_remain(const struct ledger *ledger, const struct entry *entry)
{
    for (size_t i = 0; i < entry->victims.count; i++)
        if (ledger_entry(ledger, entry->victims.items[i]))
            return true;
    return false;
}

void sync_start(struct control *control);
bool sync_is_whole(const struct control *control);
bool sync_is_leading(const struct control *control);

/* True while this replica leads, on a whole ledger. Only then may a controller write. */
bool sync_may_act(const struct control *control);

int extender_start(struct control *control, struct error *err);

/* Starts or continues making room for an entry that has victims. */
void evict_for(struct control *control, const struct entry *entry);

void retry_start(struct control *control);

/* Looks for refused pods that fit on a node that has gained room since the last call. */
void retry_scan(struct control *control);

/* Wakes the pods that have room now, but for those that want slices, and sets them to NULL. */
void retry_sift(struct control *control, struct entry **entries, size_t count);

/* Wakes a refused pod whose chances have changed in a way that no node's gain shows. */
void retry_doubt(struct control *control, struct entry *entry);

/* Opens a batch of waiting pods, unless one is open. A `newcomer` keeps it open for longer. */
void waiting_note(struct control *control, bool newcomer);

/* For struct probes; the argument is the control. */
void metrics_write(void *arg, struct buf *out);
bool metrics_write_part(void *arg, size_t part, struct buf *out);

int webhook_start(struct control *control, struct error *err);

struct serving_cert *serving_cert_start(struct control *control);

/* True while webhook calls can be answered, or when there is no webhook to answer for. */
bool serving_cert_is_ready(const struct serving_cert *cert);
