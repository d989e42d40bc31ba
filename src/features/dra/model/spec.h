/*
 * What a ResourceClaim or its template asks for. Claims with the same spec, as those of one
 * template, share one struct, so that its selectors are compiled and evaluated once.
 */
#pragma once

#include <uthash.h>

#include "base/text.h"
#include "features/dra/model/capacity.h"
#include "features/dra/model/selectors.h"

enum {
    MAX_CLAIM_REQUESTS = 32,
    MAX_CLAIM_DEVICES = 32,
    MAX_CLAIM_CONFIGS = 32,
    COUNT_ALL = 0,
    REMEMBERED_MODELS = 4
};

/* Whose devices something asks for. The values are bits, and a claim can have several. */
enum device_owner {
    OWNER_KERF = 1,
    OWNER_OTHER = 2,
    OWNER_UNKNOWN = 4, /* its class is missing */
    OWNER_ANY = 8,     /* beside OWNER_OTHER: the class does not rule kerf's devices out */
};

/* What follows from an option and its class. See option_match() in classes.h. */
struct option_match {
    uint64_t edition;
    const struct device_class *device_class;
    unsigned owner; /* of enum device_owner */
    bool as_hami, may_be_card, may_be_mig;
    bool takes_any_card, reads_identity;
    struct share_amounts amounts;
    char *fault;    /* it stops the pod, whatever its other options */
    char *why_none; /* no device of kerf's can match */
    struct model_result {
        uint64_t model;
        bool is_selected;
    } results[REMEMBERED_MODELS];
};

/* A request's `exactly`, or one of its `firstAvailable`. */
struct claim_option {
    char *name; /* as a result names it: "NAME" or "NAME/ALTERNATIVE" */
    const char *class_name;
    const json_t *capacity, *tolerations; /* either may be NULL */
    struct device_selectors selectors;
    int32_t count; /* or COUNT_ALL */
    bool admin_access;
    struct option_match match;
};

struct claim_request {
    struct claim_option *options; /* in the order of preference */
    size_t n_options;
};

struct claim_constraint {
    const json_t *requests; /* their names; all if there are none */
    char *domain, *name;    /* of the attribute */
    bool is_distinct;       /* else the devices must have the same value */
};

struct claim_spec {
    json_t *devices; /* the members above borrow from it */
    struct claim_request *requests;
    struct claim_constraint *constraints;
    size_t n_requests, n_constraints;
    char *
        fault; /* what kerf does not know of it, which matters only if it asks for kerf's devices */
    uint64_t fingerprint;

    size_t n_references;
    UT_hash_handle hh;
};

/* Returns a reference to the spec with this `spec.devices`, which is added to the table if new. */
struct claim_spec *claim_spec_take(struct claim_spec **table, const json_t *devices);

/* Gives a reference back. `spec` may be NULL. */
void claim_spec_release(struct claim_spec **table, struct claim_spec *spec);

bool constraint_covers(const struct claim_constraint *constraint,
                       const struct claim_option *option);
