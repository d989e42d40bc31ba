#include "features/dra/controller/controller.h"

#include "base/metrics.h"

static void *start(struct control *control, UNUSED struct error *err)
{
    static struct claim_allocator allocator;
    allocator.control = control;
    sweep_start(&allocator);
    return &allocator;
}

static void metrics(void *state, struct buf *out)
{
    const struct claim_allocator *allocator = state;
    const struct dra_state *dra = dra_state_of(&allocator->control->ledger);
    size_t counts[N_CLAIM_STATES] = {0};
    for (const struct claim *claim = dra->claims; claim; claim = claim->hh.next)
        if (claim_owners(dra, claim) & OWNER_KERF)
            counts[claim_state_of(claim)]++;
    metric_family(out, "kerf_claims", "gauge", "ResourceClaims for kerf's devices, by state.");
    for (int i = 0; i < N_CLAIM_STATES; i++)
        metric_sample(out, "kerf_claims", LABELS("state", claim_state_names[i]), (double)counts[i]);
    metric_single(out, "kerf_claims_allocated_total", "Allocations that were written to claims.",
                  (double)allocator->n_allocated);
    metric_single(out, "kerf_claims_cleared_total",
                  "Allocations that were cleared since no pod was bound with them.",
                  (double)allocator->n_cleared);
}

const struct control_hooks dra_control_hooks = {
    .start = start,
    .mutate = claims_mutate,
    .validate = claims_validate,
    .awaits_objects = claims_await_objects,
    .fence = claims_fence,
    .is_restoring = claims_are_fencing,
    .pre_bind = claims_pre_bind,
    .metrics = metrics,
    .complete_pod = claims_complete_pod,
    .check_pod = claims_check_pod,
};
