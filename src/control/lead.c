#include "base/log.h"
#include "control/hooks.h"
#include "kube/lease.h"
#include "kube/queue.h"
#include "net/loop.h"

enum {
    USUAL_LEASE_MS = 15000,
    FENCES_AT_ONCE = 32,
    /* A pod that cannot be changed, as under a webhook that hangs, must not stop all placement. */
    FENCE_PATIENCE_MS = 10000,
    FENCE_AGAIN_MS = 500,
};

bool control_is_leading(const struct control *control)
{
    const struct lead *lead = &control->lead;
    if (!lead->tenure)
        return true;
    /* The first clock stands still while the machine is suspended; the second can be set back. */
    return lead->is_ours && now_ms() < lead->until && wall_ms() < lead->wall_until;
}

uint64_t lead_term(const void *arg)
{
    const struct control *control = arg;
    if (!control_is_leading(control))
        return 0;
    return control->lead.takeovers + 1;
}

/* Counted from the renewal and not from now, since the event may have waited in a socket. */
static void note_renewal(struct lead *lead, const json_t *object, int64_t duration_ms)
{
    int64_t now = now_ms(), wall_now = wall_ms();
    int64_t renewed = timestamp_parse(json_text_at(object, "spec", "renewTime")) * 1000;
    if (!renewed || renewed > wall_now)
        renewed = wall_now;
    if (!duration_ms)
        duration_ms = USUAL_LEASE_MS;
    lead->wall_until = renewed + duration_ms * 2 / 3;
    lead->until = now + lead->wall_until - wall_now;
}

/* As struct lead has it. The caller frees it. */
static char *read_tenure(const json_t *object, const char *holder)
{
    if (!holder)
        return xstrdup("");
    return xprintf("%s %s", holder, text_or(json_text_at(object, "spec", "acquireTime"), ""));
}

void lead_put_lease(struct control *control, const json_t *object)
{
    struct lead *lead = &control->lead;
    if (!object && !lead->tenure)
        return;
    /* Whatever was put off meanwhile is then resumed, however brief the lapse was. */
    control->was_acting &= control_is_leading(control);

    struct lease_state lease = lease_read(object);
    const char *identity = control->options.identity;
    AUTO_FREE char *tenure = read_tenure(object, lease.holder);
    bool changed = !streq(tenure, lead->tenure), was_ours = lead->is_ours || !lead->tenure;
    set_string(&lead->tenure, tenure);
    /* kube-scheduler holds its Lease as "HOSTNAME_UUID". */
    lead->is_ours = text_starts(tenure, identity) && tenure[strlen(identity)] == '_';
    note_renewal(lead, object, lease.duration_ms);
    lead->lapse_noted &= !control_is_leading(control);
    if (was_ours && !lead->is_ours)
        log_info("standing by");
    if (!changed || !lead->is_ours)
        return;
    log_info("taking the lead");
    lead->takeovers++;
    lead->must_fence = true;
    /* Our watch may lag behind the last leader's binds. A fresh list cannot. */
    informers_relist_bookings(control);
}

void lead_tick(struct control *control)
{
    struct lead *lead = &control->lead;
    if (!lead->is_ours || lead->lapse_noted || control_is_leading(control))
        return;
    lead->lapse_noted = true;
    log_warn("no renewal of the scheduler's Lease has been seen in time; writing nothing");
    watch_relist(informer_watch(control->leases)); /* its connection may have died unnoticed */
}

struct fence {
    struct control *control;
    struct work *work;
};

static void end_fence(struct lead *lead, struct work *work)
{
    json_object_del(lead->unfenced, work_key(work));
    work_done(work);
}

bool reply_has_bound_pod(const struct kube_reply *reply)
{
    const struct buf *pod = reply->body;
    static const struct field_mask spec[] = {KEEP("nodeName"), {0}};
    static const struct field_mask mask[] = {{.key = "spec", .inside = spec}, {0}};
    struct error ignored;
    AUTO_JSON *object = json_read_stored(buf_text(pod), pod->length, mask, &ignored);
    return json_text_at(object, "spec", "nodeName");
}

static void on_fenced(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct fence *fence = arg;
    struct control *control = fence->control;
    const struct pod_info *info = ledger_pod(&control->ledger, work_key(fence->work));
    bool waits = info && !info->pod->node;
    bool may_pass = !reply->status || reply->status >= 500;
    if (waits && may_pass && now_ms() < control->lead.fence_until) {
        work_retry_after(fence->work, FENCE_AGAIN_MS);
        return;
    }
    /* The last leader's Binding came first, and our watch has yet to show it. */
    if (waits && reply->ok && reply_has_bound_pod(reply))
        watch_relist(informer_watch(control->pods));
    if (waits && !reply->ok && reply->status != 404)
        event_raise(&control->kube, pod_ref(info->pod), true, "FenceFailed",
                    "a new leader could not change the pod, so the last one may yet bind it: %s",
                    reply->why.text);
    end_fence(&control->lead, fence->work);
}

static void fence_pod(void *arg, struct work *work)
{
    struct control *control = arg;
    const struct pod_info *info = ledger_pod(&control->ledger, work_key(work));
    if (!info || info->pod->node || !control->lead.is_ours) {
        end_fence(&control->lead, work);
        return;
    }
    struct fence *fence = NEW(fence);
    *fence = (struct fence){control, work};
    requeue_touch(control, info->pod, on_fenced, fence);
}

void lead_fence(struct control *control)
{
    struct lead *lead = &control->lead;
    if (!lead->must_fence || !control_is_synced(control))
        return;
    if (!lead->fences) {
        lead->fences = queue_new("fencing pod", FENCES_AT_ONCE, fence_pod, control);
        lead->unfenced = json_object();
    }
    lead->must_fence = false;
    lead->fence_until = now_ms() + FENCE_PATIENCE_MS;
    for (const struct pod_info *info = control->ledger.unbound; info; info = info->next) {
        const struct pod *pod = info->pod;
        if (pod->is_ours && pod_needs_devices(pod) && !pod->fault && !pod->leaving) {
            json_object_set_new(lead->unfenced, pod->uid, json_true());
            queue_add(lead->fences, pod->uid);
        }
    }
    for_each_control_hook (control, fence)
        hooks->fence(state);
}

bool lead_is_fencing(const struct control *control)
{
    const struct lead *lead = &control->lead;
    return lead->must_fence || (json_object_size(lead->unfenced) && now_ms() < lead->fence_until);
}
