/* Gathers what admit_find() needs: kubelet's checkpoint, kubelet's pods, the API server's pods. */
#pragma once

#include "kube/watch.h"
#include "plan/admit.h"

/* How to reach this node's kubelet. The owner fills in all but the last group. */
struct kubelet {
    struct kube *kube;
    const struct settings *settings;
    const char *node_name;
    const struct mirror *node; /* must keep metadata.uid, status.addresses and .daemonEndpoints */
    const char *dir;           /* kubelet's root folder */
    const char *ca; /* a file, if neither the cluster nor kubelet signed its certificate */
    void (*changed)(void *arg); /* `trouble` may have changed; may be NULL */
    void (*prod)(void *arg);    /* has kubelet write its checkpoint again; may be NULL */
    void *arg;

    struct error trouble; /* why its pods cannot be read; empty while they can */
    struct timer *check;
    int failures;
    unsigned open, overlaps;   /* lookups under way, and how many began beside another */
    uint64_t granted, refused; /* containers served, and calls refused */
};

/*
 * `caller` is NULL, and `why` says why, unless exactly one pod matched. All is only lent, and the
 * pods have been through admit_narrow().
 */
typedef void lookup_fn(void *arg, const struct admission *admission, const struct caller *caller,
                       struct error *why);

/* Keeps `trouble`, so that no pod is bound to a node where it would only fail. Once is enough. */
void lookup_start(struct kubelet *kubelet);

/*
 * Finds the containers that ask for `counts` of a resource, waiting out an outage of up to
 * `patience_ms`. `done` comes once, from the loop, and `resource` must last until then.
 */
void lookup_caller(struct kubelet *kubelet, const char *resource, const size_t *counts,
                   size_t n_counts, int64_t patience_ms, lookup_fn *done, void *arg);
