/* The claims that a pod names, and what they come to for it. */
#pragma once

#include "core/pod_rules.h"
#include "features/dra/model/spec.h"

/*
 * The requests and devices that come from claims have positions after those of all containers: a
 * run of MAX_CLAIM_REQUESTS for each of the pod's claims.
 */
enum { MAX_POD_CLAIMS = 64, FIRST_CLAIM_POSITION = MAX_CONTAINERS };

/* One item of the pod's spec.resourceClaims. */
struct claim_use {
    char *entry;         /* its name there */
    char *claim_name;    /* NULL until the claim has been made from its template */
    char *template_name; /* only until then */
    char *container;     /* the first that uses it, or NULL */
    bool has_template;
    bool is_beside_limits; /* a container has it and a device plugin's card too */

    /* As last resolved */
    struct claim *claim; /* NULL while it has no name */
    enum claim_role {
        ROLE_NONE,    /* it is not for kerf to allocate, or it blocks the pod */
        ROLE_CARRIES, /* the pod has its requests, and its bind will allocate it */
        ROLE_FOLLOWS, /* another unbound pod that shares it does that */
        ROLE_JOINS,   /* it is allocated */
    } role;
};

/* The option of one request that the pod's present variant takes. */
struct wanted_devices {
    const struct claim_use *use;
    const struct claim_spec *spec;
    const struct claim_option *option;
    const char *profile; /* of a MIG slice; NULL for cards. It lasts only while it is resolved */
    uint16_t position;
    int32_t count;
    bool is_mig;
};

struct pod_claims {
    struct claim_use *uses;
    size_t n_uses;
    bool has_allocator;                 /* its scheduler allocates the claims that kerf does not */
    const struct device_kind *own_kind; /* of its containers' own requests */

    /* As last resolved */
    const struct dra_state *state;
    struct pod_rules rules;
    struct wanted_devices *wanted;
    size_t n_wanted, n_variants;
    char *why_blocked;
    bool is_blocked_briefly;
    bool has_unread_devices; /* it holds some that only its Node can tell it of */
    uint64_t changed_at;     /* the ledger's generation when its claims or their classes did */
};

/* NULL for a pod that names no claim, and for all while DRA is off. */
struct pod_claims *pod_claims_of(const struct pod *pod);

/* The ledger hook `read_pod`. */
void pod_claims_read(struct pod *pod, const json_t *object, const struct settings *settings);

/* For a pod that is no Pod: has it use this claim. */
void pod_claims_add(struct pod *pod, const char *claim_name);

static inline uint16_t use_position(const struct pod_claims *claims, const struct claim_use *use)
{
    return (uint16_t)(FIRST_CLAIM_POSITION + (use - claims->uses) * MAX_CLAIM_REQUESTS);
}

/* The use that a request or a device belongs to; NULL for a container's own. */
static inline struct claim_use *use_at(const struct pod_claims *claims, uint16_t position)
{
    if (position < FIRST_CLAIM_POSITION)
        return NULL;
    return &claims->uses[(position - FIRST_CLAIM_POSITION) / MAX_CLAIM_REQUESTS];
}

#define for_each_use(use, claims)                   \
    for (struct claim_use * (use) = (claims)->uses; \
         (use) && (use) < (claims)->uses + (claims)->n_uses; (use)++)
