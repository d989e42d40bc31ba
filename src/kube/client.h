/* Requests to the API server. */
#pragma once

#include "base/json.h"
#include "kube/config.h"

enum { KUBE_TIMEOUT_MS = 15000 };

struct kube {
    struct kube_config config;
    int64_t refresh_at;
    struct recorder *recorder;
    uint64_t requests, failures, relists;
};

struct kube_reply {
    int status; /* 0 if no answer came, in which case a write may still have been made */
    bool ok;
    struct error why;       /* unless ok */
    const struct buf *body; /* lent; NULL for a list */
};

typedef void kube_done_fn(void *arg, const struct kube_reply *reply);

int kube_open(struct kube *kube, const char *kubeconfig, struct error *err);

/*
 * Any method; takes `body`, which may be NULL. A PATCH is a JSON Patch if its body is an array,
 * and else a merge. It waits out a few 429s, and tries once more with fresh credentials after a
 * 401. A 409 goes to `done`, whose owner must look at the object again.
 */
void kube_write(struct kube *kube, const char *method, const char *path, json_t *body,
                kube_done_fn *done, void *arg);

/* Evicts the pod of this UID, if its disruption budgets allow it. If they do not: 429. */
void kube_evict(struct kube *kube, const char *namespace, const char *name, const char *uid,
                kube_done_fn *done, void *arg);

/* For those who stream: a request with our credentials, and the judgement of its response. */
struct http_request kube_request(struct kube *kube, const char *method, const char *url);
struct kube_reply kube_judge(struct kube *kube, const struct http_response *response);

void kube_metrics(const struct kube *kube, struct buf *out);
