/*
 * Control as the allocator of claims.
 *
 *   calls.c       one call about a claim, after which the ledger has the claim as it then is
 *   bind.c        carries out the steps of plan/bind_steps.h before a pod's Binding
 *   sweep.c       fences off the last leader's writes, and clears the claims that binds left behind
 *   admission.c   sends pods to kerf's scheduler, and keeps a claim's amounts
 */
#pragma once

#include "control/hooks.h"
#include "features/dra/model/claims.h"

struct claim_allocator {
    struct control *control;
    struct queue *fences, *clearings;
    struct timer *sweep;
    json_t *unfenced; /* by key: the version that the claim had when the lead was taken */
    int64_t fence_until;
    uint64_t n_allocated, n_cleared;
};

extern const struct control_hooks dra_control_hooks;

/*
 * calls.c. Each marks the claim busy until just before `done`, whose reply is that to the write.
 * After a failure they read the claim, since it may have changed, or have been written after all.
 */
void claim_read(struct control *control, struct claim *claim, kube_done_fn *done, void *arg);
void claim_add_finalizer(struct control *control, struct claim *claim, kube_done_fn *done,
                         void *arg);
void claim_touch(struct control *control, struct claim *claim, kube_done_fn *done, void *arg);

/* These two take their JSON. */
void claim_put_status(struct control *control, struct claim *claim, json_t *status,
                      kube_done_fn *done, void *arg);
void claim_add_consumer(struct control *control, struct claim *claim, json_t *consumer,
                        kube_done_fn *done, void *arg);

/* The hooks of the other files */
bool claims_pre_bind(void *state, struct extender_call *call, const struct allocation *assumed);
void sweep_start(struct claim_allocator *allocator);
void claims_fence(void *state);
bool claims_are_fencing(const void *state);
bool claims_await_objects(const void *state, const struct admission_request *admission);
int claims_mutate(void *state, struct admission_request *admission, struct error *err);
int claims_validate(void *state, struct admission_request *admission, struct error *err);
int claims_complete_pod(struct pod_admission *admission, struct error *err);
int claims_check_pod(const struct pod_admission *admission, struct error *err);
