/*
 * Each write of a claim names the version that it was decided on. So changing a claim makes any
 * write fail that an earlier leader, or an earlier try, still has under way. The same holds for a
 * pod and its Binding.
 */
#include <utlist.h>

#include "base/log.h"
#include "features/dra/controller/controller.h"
#include "features/dra/plan/bind_steps.h"
#include "kube/queue.h"
#include "net/loop.h"

enum {
    FENCES_AT_ONCE = 32,
    FENCE_PATIENCE_MS = 10000,
    AGAIN_MS = 200,
    SWEEP_MS = 1000,
    /* Longer than kube-scheduler takes to come back after a failed bind, which can use the claim.
     */
    STRANDED_MS = 10000,
    /* Longer than kubelet takes to stop a pod that was deleted by force, and to unprepare it. */
    LAST_BOOKING_MS = 60000,
};

/* A new leader's fence */

static void look_again(void *work, const struct kube_reply *reply)
{
    work_retry_after(work, reply->ok ? 0 : AGAIN_MS);
}

static void fence_claim(void *arg, struct work *work)
{
    struct claim_allocator *allocator = arg;
    struct control *control = allocator->control;
    struct claim *claim = claims_find(&control->ledger, work_key(work));
    if (!claim || !claim->uid || claim->version != json_int_at(allocator->unfenced, claim->key) ||
        !control->lead.is_ours || now_ms() >= allocator->fence_until) {
        json_object_del(allocator->unfenced, work_key(work));
        work_done(work);
    } else if (claim->is_busy) {
        work_retry_after(work, AGAIN_MS);
    } else {
        claim_touch(control, claim, look_again, work);
    }
}

/* An allocation is written only to a claim that has the finalizer, and cleared only if unused. */
void claims_fence(void *state)
{
    struct claim_allocator *allocator = state;
    const struct dra_state *dra = dra_state_of(&allocator->control->ledger);
    allocator->fence_until = now_ms() + FENCE_PATIENCE_MS;
    for (struct claim *claim = dra->claims; claim; claim = claim->hh.next) {
        claim->idle_since = 0;
        if (!claim->has_finalizer || claim_is_in_use(claim) ||
            !(claim_owners(dra, claim) & OWNER_KERF))
            continue;
        json_object_set_new(allocator->unfenced, claim->key, json_integer(claim->version));
        queue_add(allocator->fences, claim->key);
    }
}

bool claims_are_fencing(const void *state)
{
    const struct claim_allocator *allocator = state;
    return json_object_size(allocator->unfenced) && now_ms() < allocator->fence_until;
}

/* Clearing */

/* The pods that the claim is reserved for are changed first, so that none can be bound with it. */
struct clearing {
    struct claim_allocator *allocator;
    struct work *work;
    int64_t version; /* of the claim */
    size_t n_touched;
};

static void end_clearing(struct clearing *clearing)
{
    struct claim *claim =
        claims_find(&clearing->allocator->control->ledger, work_key(clearing->work));
    if (claim) {
        claim->is_being_cleared = false;
        claim->idle_since = 0;
    }
    work_done(clearing->work);
    free(clearing);
}

static void on_cleared(void *arg, const struct kube_reply *reply)
{
    struct clearing *clearing = arg;
    clearing->allocator->n_cleared += reply->ok;
    if (reply->ok)
        log_info("claim %s is cleared, since no pod was bound with it", work_key(clearing->work));
    else
        log_info("claim %s is not cleared: %s", work_key(clearing->work), reply->why.text);
    end_clearing(clearing);
}

static void go_on_clearing(struct clearing *clearing);

static void on_touched(void *arg, const struct kube_reply *reply)
{
    struct clearing *clearing = arg;
    clearing->n_touched++;
    if (reply->ok && !reply_has_bound_pod(reply))
        go_on_clearing(clearing);
    else
        end_clearing(clearing);
}

static void go_on_clearing(struct clearing *clearing)
{
    struct control *control = clearing->allocator->control;
    struct claim *claim = claims_find(&control->ledger, work_key(clearing->work));
    if (!claim || claim->version != clearing->version || claim->is_busy ||
        !control_may_act(control) || !claim_is_stranded(&control->ledger, claim)) {
        end_clearing(clearing);
        return;
    }
    claim->is_being_cleared = true;
    if (clearing->n_touched == claim->reserved_for.count) {
        claim_put_status(control, claim, json_object(), on_cleared, clearing);
        return;
    }
    const char *uid = claim->reserved_for.items[clearing->n_touched];
    requeue_touch(control, ledger_pod(&control->ledger, uid)->pod, on_touched, clearing);
}

static void clear_claim(void *arg, struct work *work)
{
    struct claim_allocator *allocator = arg;
    const struct claim *claim = claims_find(&allocator->control->ledger, work_key(work));
    struct clearing *clearing = NEW(clearing);
    *clearing = (struct clearing){allocator, work, .version = claim ? claim->version : 0};
    go_on_clearing(clearing);
}

static void forget_last_bookings(struct ledger *ledger)
{
    struct claim *claim, *next;
    DL_FOREACH_SAFE (dra_state_of(ledger)->unused, claim, next) {
        if (claim->last_booking.node && !claim->released_at)
            claim->released_at = now_ms();
        else if (claim->last_booking.node && now_ms() - claim->released_at >= LAST_BOOKING_MS)
            claim_forget_last(ledger, claim);
    }
}

static void sweep(void *arg)
{
    struct claim_allocator *allocator = arg;
    const struct ledger *ledger = &allocator->control->ledger;
    timer_set(allocator->sweep, SWEEP_MS);
    forget_last_bookings(&allocator->control->ledger);
    for (struct claim *claim = dra_state_of(ledger)->unused; claim; claim = claim->next) {
        if (!control_may_act(allocator->control) || !claim_is_stranded(ledger, claim))
            claim->idle_since = 0;
        else if (!claim->idle_since)
            claim->idle_since = now_ms();
        else if (now_ms() - claim->idle_since >= STRANDED_MS && !claim->is_being_cleared)
            queue_add(allocator->clearings, claim->key);
    }
}

void sweep_start(struct claim_allocator *allocator)
{
    allocator->unfenced = json_object();
    allocator->fences = queue_new("fencing claim", FENCES_AT_ONCE, fence_claim, allocator);
    allocator->clearings = queue_new("clearing claim", 4, clear_claim, allocator);
    allocator->sweep = timer_new(sweep, allocator);
    timer_set(allocator->sweep, SWEEP_MS);
}
