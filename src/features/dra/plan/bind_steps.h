/*
 * The writes that a pod's claims need before its Binding. No I/O.
 *
 * Each step follows from the claim as it is, so a bind that any failure has cut short goes on from
 * where it stands, under this leader or the next.
 */
#pragma once

#include "features/dra/model/claims.h"

enum claim_step {
    STEP_NONE,
    STEP_WAIT,    /* for another call about the claim, or another pod's bind */
    STEP_READ,    /* kube-scheduler has allocated it, and the watch has yet to show that */
    STEP_CLEAR,   /* kube-scheduler's choice of kerf's devices, since an allocation cannot change */
    STEP_PROTECT, /* add the finalizer, without which nothing would deallocate it */
    STEP_ALLOCATE, /* and reserve it for the pod */
    STEP_RESERVE,
};

struct bind_step {
    enum claim_step type;
    const struct claim_use *use;
};

/* The next step for a pod whose assumed allocation is valid. */
struct bind_step bind_next_step(const struct pod_info *info);

/* The claim's new `status` for STEP_ALLOCATE. */
json_t *bind_status(const struct allocation *assumed, const struct claim_use *use);

/* The pod as an item of `status.reservedFor`. */
json_t *bind_consumer(const struct pod *pod);

/*
 * Whether an allocated claim that no bound pod uses is kerf's to clear: Kubernetes clears one only
 * when all the pods that it is reserved for have gone. False while a pod is assumed with it.
 */
bool claim_is_stranded(const struct ledger *ledger, const struct claim *claim);
