/*
 * The client of Kubernetes' API server. A process has one struct kube, which holds the address and
 * the credentials (config.h), and every answer comes back as a callback from the event loop.
 *
 *     client.h      one request
 *     list.h        a collection, in pages
 *     informer.h    a collection that is followed, by way of watch.h
 *     queue.h       work that is retried until its writes succeed
 *
 * Where several replicas run, only the leader may write. kube_write() checks the lead just before
 * the first byte is sent, so a write that was decided under a lead that has lapsed is never sent.
 */
#pragma once

#include "base/json.h"
#include "kube/config.h"

enum { KUBE_TIMEOUT_MS = 15000 };

/* kerf's name in managedFields. For other writes, the API server takes it from the User-Agent. */
#define KUBE_FIELD_MANAGER "kerf"

struct kube {
    struct kube_config config;
    int64_t refresh_at;
    struct recorder *recorder;
    struct watch *watches;
    struct pending_write *unsent;
    struct timer *ramp;
    int n_sent; /* and not yet answered */
    uint64_t requests, failures, relists, events_dropped;

    /*
     * For a process that runs as several replicas; else NULL. Returns 0 unless this replica is
     * sure that it leads, and otherwise a number that changes whenever another may have led.
     */
    uint64_t (*term)(const void *arg);
    const void *term_arg;
};

struct kube_reply {
    int status; /* 0 if no answer came, in which case a write may still have been made */
    bool ok;
    struct error why;       /* unless ok */
    const struct buf *body; /* borrowed; NULL for a list */
};

typedef void kube_done_fn(void *arg, const struct kube_reply *reply);

int kube_open(struct kube *kube, const char *kubeconfig, struct error *err);

/*
 * Any method; takes `body`, which may be NULL. A PATCH is a JSON Patch if its body is an array,
 * and else a merge. It waits out a few 429s, and tries once more with fresh credentials after a
 * 401. A 409 goes to `done`, and the caller must read the object again.
 *
 * Where there is a `term`, each try of anything but a GET is sent only within the term in which
 * this was called. Otherwise it ends with status 0.
 */
void kube_write(struct kube *kube, const char *method, const char *path, json_t *body,
                kube_done_fn *done, void *arg);

/* The same for a write that any replica may make, leading or not. */
void kube_write_without_lead(struct kube *kube, const char *method, const char *path, json_t *body,
                             kube_done_fn *done, void *arg);

/*
 * Server-side apply, with the lead check and retries of kube_write(). It creates or updates the
 * object at `path`, and takes over any field of `object` that another manager owns. Takes `object`.
 */
void kube_apply(struct kube *kube, const char *path, json_t *object, kube_done_fn *done, void *arg);

/* A GET whose reply is in Kubernetes' binary encoding, and a PUT whose body is. */
void kube_read_binary(struct kube *kube, const char *path, kube_done_fn *done, void *arg);
void kube_write_binary(struct kube *kube, const char *path, const struct buf *body,
                       kube_done_fn *done, void *arg);

/* Evicts the pod of this UID, if its disruption budgets allow it. If they do not: 429. */
void kube_evict(struct kube *kube, const char *namespace, const char *name, const char *uid,
                kube_done_fn *done, void *arg);

/* The same as a dry run, which budgets and admission webhooks answer, and which changes nothing. */
void kube_try_evict(struct kube *kube, const char *namespace, const char *name, const char *uid,
                    kube_done_fn *done, void *arg);

/* For callers of http_send(): a request with our credentials, and its response as a reply. */
struct http_request kube_request(struct kube *kube, const char *method, const char *url);
struct kube_reply kube_judge(struct kube *kube, const struct http_response *response);

void kube_metrics(const struct kube *kube, struct buf *out);
