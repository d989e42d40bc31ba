/*
 * The ResourceClaims that kubelet has had prepared on this node. Beside the pods' bookings, they
 * are the other way in which a device is taken.
 *
 * The module that serves claims fills the list, and everything else only reads it. Kubelet prepares
 * a claim once, however many pods and containers use it, and does not say which those are.
 */
#pragma once

#include "agent/agent.h"

struct claimed_device {
    char *request, *name; /* as in the claim's allocation */
    char *id;             /* a card's UUID, or a slice's ID */
    char *card;           /* the UUID of the card that it is, or is on */
    int32_t memory;       /* MiB */
    int32_t cores;        /* the containers' limit; a revocable claim does not book them */
    bool is_partition;
    bool admin_access; /* it books nothing, and has no limit */

    /* Set by prepared_claims_put() */
    char *key; /* "UID_N", by the claim's UID and the device's place in it */
    const struct prepared_claim *claim;
};

/* It owns all that it points to. */
struct prepared_claim {
    char *uid, *namespace, *name;
    struct strings pods; /* the UIDs of those that are known to use it; some may have gone */
    bool revocable;
    struct claimed_device *devices;
    size_t n_devices;

    int64_t unwanted_since; /* the API server has shown it to be over since then, or 0 */
    struct prepared_claim *next;
};

void prepared_claim_free(struct prepared_claim *claim);

#define for_each_claim(claim, agent) \
    for (struct prepared_claim * (claim) = (agent)->claims; (claim); (claim) = (claim)->next)

/* `break` only goes on to the next claim. */
#define for_each_claimed_device(device, agent)                                \
    for_each_claim (device##_claim, agent)                                    \
        for (const struct claimed_device *(device) = device##_claim->devices; \
             (device) < device##_claim->devices + device##_claim->n_devices; (device)++)

/* Whether it books memory of a shared card, which may be all of it. */
static inline bool claimed_is_share(const struct claimed_device *device)
{
    return !device->is_partition && !device->admin_access;
}

/* Takes `claim`, in place of any with its UID. These two call the hook `claims_changed`. */
void prepared_claims_put(struct agent *agent, struct prepared_claim *claim);
void prepared_claims_remove(struct agent *agent, const char *uid);

struct prepared_claim *prepared_claims_find(const struct agent *agent, const char *uid);

/* A claim that has booked this slice, or else NULL. */
const struct prepared_claim *prepared_claims_find_on_partition(const struct agent *agent,
                                                               const char *id);

/* A claim that has booked a share or a slice of this card, or else NULL. */
const struct prepared_claim *prepared_claims_find_on_card(const struct agent *agent,
                                                          const char *uuid);

/* What one claim books of a shared card, and what all do. A slot is counted for each share. */
struct device_amounts prepared_claim_sum(const struct prepared_claim *claim, const char *uuid);
struct device_amounts prepared_claims_sum(const struct agent *agent, const char *uuid);

/* Whether one of its `pods` is live on the node. If not, kubelet is about to unprepare it. */
bool prepared_claim_has_pod(const struct agent *agent, const struct prepared_claim *claim);
