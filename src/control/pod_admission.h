/* What admission does to a new pod, once the controllers have rewritten it. No I/O. */
#pragma once

#include "core/ledger.h"

/* A new pod on its way through the modules' hooks. */
struct pod_admission {
    const struct ledger *ledger;
    const struct settings *settings;
    const char *namespace;
    json_t *pod;   /* a copy; a hook that patches its resources changes this too */
    json_t *patch; /* an array of JSON Patch operations */

    bool books_claims;     /* `complete_pod` has found ResourceClaims that kerf may have to serve */
    bool has_card_claims;  /* and some that it knows it must */
    bool books_all_claims; /* and no others, so that kube-scheduler need allocate none */

    /* Set after `complete_pod`. The kind is NULL if there are no requests. */
    const struct device_kind *kind;
    struct requests requests;
};

/* Adds JSON Patch operations to the array `patch`, or fails with the reason to refuse the pod. */
int admit_pod(const struct ledger *ledger, const json_t *pod, const char *namespace,
              const struct settings *settings, json_t *patch, struct error *err);

/* Whether a pod with this spec goes to kerf's scheduler if it asks for a device. */
bool admission_is_ours(const json_t *spec, const struct settings *settings);

/* The variables that a container is admitted with. The caller owns the list. */
json_t *admitted_environment(const json_t *container, const char *namespace, bool is_ours,
                             const struct settings *settings);
