#include <inttypes.h>
#include <time.h>

#include "base/log.h"
#include "control/extender.h"
#include "model/names.h"
#include "plan/place.h"

static struct subject bind_subject(const struct call *call)
{
    return (struct subject){"Pod", json_text_at(call->body, "PodNamespace"),
                            json_text_at(call->body, "PodName"),
                            json_text_at(call->body, "PodUID")};
}

static void fail_bind(struct call *call, const char *why)
{
    call->control->counts.unbound++;
    event_raise(&call->control->kube, bind_subject(call), true, "BindingFailed", "%s", why);
    call_fail(call, why);
}

void bind_refuse(struct call *call, const char *why)
{
    struct entry *entry = ledger_entry(&call->control->ledger, bind_subject(call).uid);
    /* A longer hold is that of an earlier bind, which got no answer and may yet land. */
    if (entry && entry->bookings && entry->bookings->expires <= now_ms() + HOLD_MS)
        ledger_release(&call->control->ledger, entry, NULL);
    fail_bind(call, why);
}

static void on_bound(void *arg, const struct kube_reply *result)
{
    struct call *call = arg;
    struct control *control = call->control;
    struct subject pod = bind_subject(call);
    struct entry *entry = ledger_entry(&control->ledger, pod.uid);
    control->binds_in_flight--;
    if (result->ok) { /* the hold stays until the watch shows the pod bound, or gone */
        log_info("pod %s/%s is bound to %s", pod.namespace, pod.name,
                 json_text_at(call->body, "Node"));
        control->counts.bound++;
        call_reply(call, json_object());
        return;
    }
    /* After no answer, a server's error or a conflict, the pod may be bound all the same. */
    bool certain = result->status / 100 == 4 && result->status != 409;
    if (entry && !entry->pod->node && entry->bookings) {
        entry->bookings->expires = now_ms() + WATCH_SILENCE_MS + HOLD_MS;
        if (certain)
            ledger_release(&control->ledger, entry, NULL);
    }
    fail_bind(call, result->why.text);
}

/* The pod's hold on the node, made anew if it has run out or can no longer be bound. */
static struct booking *hold_for_bind(struct ledger *ledger, struct entry *entry, const char *name,
                                     struct error *err)
{
    struct booking *hold = entry_booking_on(entry, ledger_node(ledger, name));
    if (hold && !hold_stands(hold, now_ms()))
        hold = NULL;
    ledger_release(ledger, entry, hold);
    if (hold)
        return hold;
    AUTO(grants) grants = {0};
    struct refusal why;
    struct node *node = ledger_node(ledger, name);
    struct placing placing = placing_of(ledger, entry, now_ms());
    double cost;
    if (place_on(&placing, node, &grants, &cost, &why) ||
        (placing_borrow(&placing) && place_on(&placing, node, &grants, &cost, &why)))
        return ledger_hold(ledger, entry, node, &grants, 0);
    AUTO_FREE char *text = refusal_text(&why);
    error_write(err, "the pod no longer fits on %s: %s", name, text);
    return NULL;
}

static json_t *describe(const struct booking *hold)
{
    const struct pod *pod = hold->entry->pod;
    AUTO_FREE char *booking = grants_encode(&hold->held, pod->n_containers);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    AUTO_JSON *seconds = json_sprintf("%" PRId64, (int64_t)now.tv_sec);
    if (!pod->n_units && !hold->node->offer.served)
        return json_pack("{ss ss sO ss ss sO}", POD_BOOKING, booking, POD_BOOKING_NODE,
                         hold->node->name, POD_BOOKING_TIME, seconds, POD_BOOKING_REST, booking,
                         POD_BIND_PHASE, "allocating", POD_BIND_TIME, seconds);
    if (!pod->n_units)
        return json_pack("{ss ss sO ss*}", POD_BOOKING, booking, POD_BOOKING_NODE, hold->node->name,
                         POD_BOOKING_TIME, seconds, POD_LOAN, hold->held.loan ? "true" : NULL);
    if (!streq(pod->units->resource, INTEL_CARDS))
        return json_pack("{ss}", POD_UNITS, booking);
    AUTO_FREE char *cards = units_encode_for_intel(&hold->held);
    return json_pack("{ss ss so}", POD_UNITS, booking, POD_INTEL_CARDS, cards, POD_INTEL_TIME,
                     json_sprintf("%" PRId64 "%09ld", (int64_t)now.tv_sec, now.tv_nsec));
}

/* The API server copies a Binding's annotations to the pod, so this is the only write. */
void serve_bind(struct call *call)
{
    struct control *control = call->control;
    struct subject pod = bind_subject(call);
    const char *node = json_text_at(call->body, "Node");
    if (!pod.namespace || !pod.name || !pod.uid || !node || !text_is_name(pod.namespace) ||
        !text_is_name(pod.name) || !text_is_name(node)) {
        call_fail(call, "expected PodName, PodNamespace, PodUID and Node");
        return;
    }
    close_choice(control, pod.uid);
    json_t *annotations = NULL;
    struct entry *entry = ledger_entry(&control->ledger, pod.uid);
    if (!entry || entry->pod->node) {
        fail_bind(call, entry ? "the pod is bound already" : "the pod is gone");
        return;
    }
    if (pod_needs_devices(entry->pod)) {
        struct error err;
        struct booking *hold =
            entry->pod->fault ? NULL : hold_for_bind(&control->ledger, entry, node, &err);
        if (!hold) {
            fail_bind(call, entry->pod->fault ? entry->pod->fault : err.text);
            return;
        }
        if (entry->pod->n_requests && !hold->node->offer.served && !call->locked) {
            hold->expires = max64(hold->expires, now_ms() + HOLD_MS);
            hami_lock(call);
            return;
        }
        hold->expires = FOREVER;
        strings_done(&entry->victims);
        annotations = hold->held.count ? describe(hold) : NULL;
    }
    AUTO_FREE char *path = pod_path(pod, "/binding");
    control->binds_in_flight++;
    kube_write(&control->kube, "POST", path,
               json_pack("{ss ss s{ss ss so*} s{ss ss}}", "apiVersion", "v1", "kind", "Binding",
                         "metadata", "name", pod.name, "uid", pod.uid, "annotations", annotations,
                         "target", "kind", "Node", "name", node),
               on_bound, call);
}
