/*
 * Rules that a module lays on one pod, beyond its requests and constraints.
 *
 * A pod's own spec says all about its requests. A pod with ResourceClaims gets them from other
 * objects, which can select devices by any attribute, tie one device to another, offer
 * alternatives, and be shared with other pods. The module that reads those objects gives the pod
 * plain requests in its `resolve_pod` hook, and these rules for the rest. They do no I/O.
 */
#pragma once

#include "core/ledger.h"

struct pod_rules {
    /* Why the pod may not use the node, as a reason in CamelCase that lasts; or NULL. */
    const char *(*filter)(const struct pod *pod, const struct node *node);

    /* Whether the request may have this device, which need not exist yet. */
    bool (*accepts)(const struct pod *pod, const struct node *node, const struct request *request,
                    const struct device *device);

    /* Whether two requests, or one, may have these two devices. */
    bool (*go_together)(const struct pod *pod, const struct node *node,
                        const struct request *const requests[2],
                        const struct device *const devices[2]);

    /* Whether an assumed allocation still is what the pod asks for. */
    bool (*is_valid)(const struct allocation *assumed);

    /*
     * For a pod with no allocation: gives it the requests of one of its variants, as things stand
     * now, and returns how many variants there are. Earlier ones are preferred.
     */
    size_t (*choose)(struct ledger *ledger, struct pod_info *info, size_t variant);

    /* Whether an unbound pod is to use devices that a bound one holds, and so must not evict it. */
    bool (*depends_on)(const struct pod *pod, const struct pod_info *other);

    /* The other bound pods that use this device of the pod's, or with NULL any. The caller frees
     * the list. */
    struct pod_info **(*list_sharers)(const struct pod_info *info,
                                      const struct device_allocation *device, size_t *ret_count);

    uint64_t key;           /* a hash of all that the first three read of the pod */
    bool has_variants;      /* `choose` is to be called before each cycle */
    bool tells_cards_apart; /* they read more of a node than its fingerprint covers */
    bool ties_devices;      /* `go_together` can say no */
    bool needs_one_card;    /* its devices must all be made of the same card */
};

/* These accept a pod that has no rules. */

static inline const char *rules_filter(const struct pod *pod, const struct node *node)
{
    if (!pod->rules)
        return NULL;
    return pod->rules->filter(pod, node);
}

static inline bool rules_accept(const struct pod *pod, const struct node *node,
                                const struct request *request, const struct device *device)
{
    return !pod->rules || pod->rules->accepts(pod, node, request, device);
}

static inline bool rules_tell_cards_apart(const struct pod *pod)
{
    return pod->rules && pod->rules->tells_cards_apart;
}

static inline bool rules_tie_devices(const struct pod *pod)
{
    return pod->rules && pod->rules->ties_devices;
}

static inline bool rules_need_one_card(const struct pod *pod)
{
    return pod->rules && pod->rules->needs_one_card;
}
