#include "api/extender/extender.h"
#include "features/dra/controller/controller.h"
#include "features/dra/plan/bind_steps.h"
#include "net/loop.h"

/* How long a bind goes on trying, and how long it pauses. Pods that share a claim take turns. */
enum { PATIENCE_MS = 15000, TURN_MS = 5, PAUSE_MS = 200 };

struct step_call {
    struct claim_allocator *allocator;
    struct extender_call *call;
    char *uid, *claim_name;
    enum claim_step type;
    int64_t expires; /* of the pod's assumed allocation before the step */
};

static bool is_overdue(const struct extender_call *call)
{
    return now_ms() - call->arrived >= PATIENCE_MS;
}

static void refuse(struct extender_call *call, const char *claim_name, const char *why)
{
    AUTO_FREE char *text = xprintf("its ResourceClaim %s: %s", claim_name, why);
    bind_refuse(call, text);
}

static void on_step(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct step_call *step = arg;
    AUTO_FREE char *uid = step->uid, *name = step->claim_name;
    struct pod_info *info = ledger_pod(&step->allocator->control->ledger, uid);
    bool is_in_doubt = !reply->status || reply->status >= 500;
    if (step->type == STEP_ALLOCATE && info && !info->pod->node && info->allocations)
        /* An allocation that got no answer may yet land. */
        info->allocations->expires =
            is_in_doubt ? now_ms() + WATCH_SILENCE_MS + ASSUME_MS : step->expires;
    step->allocator->n_allocated += reply->ok && step->type == STEP_ALLOCATE;
    bool may_pass = is_in_doubt || reply->status == 409;
    if (reply->ok)
        timer_set(step->call->timer, step->type == STEP_READ ? TURN_MS : 0);
    else if (may_pass && !is_overdue(step->call))
        timer_set(step->call->timer, is_in_doubt ? PAUSE_MS : 0);
    else
        refuse(step->call, name, reply->why.text);
}

static void take_step(struct step_call *step, struct allocation *assumed,
                      const struct claim_use *use)
{
    struct control *control = step->allocator->control;
    switch (step->type) {
    case STEP_CLEAR:
        claim_put_status(control, use->claim, json_object(), on_step, step);
        break;
    case STEP_PROTECT:
        claim_add_finalizer(control, use->claim, on_step, step);
        break;
    case STEP_ALLOCATE:
        assumed->expires = FOREVER;
        use->claim->writer = assumed->info;
        claim_put_status(control, use->claim, bind_status(assumed, use), on_step, step);
        break;
    case STEP_RESERVE:
        claim_add_consumer(control, use->claim, bind_consumer(assumed->info->pod), on_step, step);
        break;
    default:
        claim_read(control, use->claim, on_step, step);
    }
}

bool claims_pre_bind(void *state, struct extender_call *call, const struct allocation *assumed)
{
    const struct pod *pod = assumed->info->pod;
    if (!pod->rules)
        return false;
    struct bind_step next = bind_next_step(assumed->info);
    if (next.type == STEP_NONE)
        return false;
    const char *name = claim_name(next.use->claim);
    bool only_waits = next.type == STEP_WAIT || next.type == STEP_READ;
    if (only_waits && is_overdue(call)) {
        refuse(call, name, "it was not allocated in time");
    } else if (next.type == STEP_WAIT) {
        timer_set(call->timer, TURN_MS);
    } else {
        struct step_call *step = NEW(step_call);
        *step = (struct step_call){state,         call,      xstrdup(pod->uid),
                                   xstrdup(name), next.type, assumed->expires};
        take_step(step, pod_allocation_on(assumed->info, assumed->node), next.use);
    }
    return true;
}
