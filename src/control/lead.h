/*
 * Whether this replica may write. It leads while the kube-scheduler beside it holds the Lease, and
 * one rule covers a lead that may have lapsed unnoticed, as after a freeze or behind a dead watch:
 *
 *   1. The lead ends by itself two thirds of the Lease's duration after its last renewal, which is
 *      before another replica can take it. kube-scheduler stamps renewals with our own clock.
 *   2. Every write to the API server or a fabric is checked against the term in which it was
 *      decided on, just before its first byte is sent. kube_write() does that for all callers.
 *   3. A write can still be on its way when the lead ends. So a Binding names the pod's
 *      resourceVersion, and a new leader changes every waiting pod before it places one.
 */
#pragma once

#include "base/json.h"

struct control;
struct kube_reply;

/* A zeroed struct has seen no Lease. Then there is no election, and this replica leads. */
struct lead {
    char *tenure; /* the holder, and when it took the Lease. "" if nobody holds it */
    bool is_ours;
    int64_t until, wall_until;
    uint64_t takeovers;
    bool lapse_noted; /* since the last renewal */

    bool must_fence;
    json_t *unfenced; /* the UIDs of waiting pods that an earlier leader may yet bind */
    int64_t fence_until;
    struct queue *fences;
};

/* Takes the scheduler's Lease, or NULL if it does not exist. */
void lead_put_lease(struct control *control, const json_t *object);

/* Whether the pod in a good reply, as to requeue_touch(), is bound. */
bool reply_has_bound_pod(const struct kube_reply *reply);

/* Call it when a list has ended. */
void lead_fence(struct control *control);

/* Call it a few times a second. */
void lead_tick(struct control *control);

/* The term for writers such as struct kube, or 0 without the lead. `arg` is the control. */
uint64_t lead_term(const void *arg);

/* True until no earlier leader's Binding can land any more. */
bool lead_is_fencing(const struct control *control);
