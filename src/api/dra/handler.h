/* What a DRA driver supplies to answer kubelet's calls. */
#pragma once

#include "base/error.h"

/* All that kubelet says of a claim. Each is a safe part of a path. */
struct claim_ref {
    const char *namespace, *name, *uid;
};

/* The answer for one claim of a call. It, and its claim_ref, are valid until it is finished. */
struct dra_answer;

struct dra_handler {
    const char *driver;
    const char *node; /* which is the name of the driver's one pool */

    /* Must end, at once or later, in dra_answer_finish(). Kubelet waits for 45 s. */
    void (*prepare)(void *arg, const struct claim_ref *claim, struct dra_answer *answer);

    /* Kubelet may repeat it, and may name a claim that was never prepared. */
    int (*unprepare)(void *arg, const char *uid, struct error *err);

    void (*link_changed)(void *arg); /* dra_plugin_why_unlinked() has changed */
    void *arg;
};

/* `request` is that of the allocation's result. This copies the strings. */
void dra_answer_add_device(struct dra_answer *answer, const char *request, const char *device,
                           const char *cdi_name);

/* False once kubelet has hung up. It may then unprepare the claim at any moment. */
bool dra_answer_is_awaited(const struct dra_answer *answer);

/* `failure` is NULL on success. After a failure, kubelet asks again in a minute or so. */
void dra_answer_finish(struct dra_answer *answer, const char *failure);
