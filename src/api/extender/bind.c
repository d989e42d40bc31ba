/* The verb `bind`: writes the Binding, with the pod's allocation in its annotations. */
#include <inttypes.h>

#include "api/extender/extender.h"
#include "base/log.h"
#include "control/hooks.h"
#include "core/pod_group.h"
#include "net/loop.h"
#include "sched/fit.h"

/* A pod that has changed since we saw it is bound again once the watch has shown the change. */
enum { MOST_CONFLICTS = 6, CONFLICT_MS = 25 };

static struct object_ref bind_ref(const struct extender_call *call)
{
    return (struct object_ref){"Pod", json_text_at(call->body, "PodNamespace"),
                               json_text_at(call->body, "PodName"),
                               json_text_at(call->body, "PodUID")};
}

static void fail_bind(struct extender_call *call, const char *why)
{
    call->control->counts.unbound++;
    event_raise(&call->control->kube, bind_ref(call), true, "BindingFailed", "%s", why);
    call_fail(call, why);
}

void bind_refuse(struct extender_call *call, const char *why)
{
    struct pod_info *info = ledger_pod(&call->control->ledger, bind_ref(call).uid);
    /*
     * An allocation that lasts longer is an earlier bind's, which got no answer and may yet land.
     */
    if (info && info->allocations && info->allocations->expires <= now_ms() + ASSUME_MS)
        ledger_release(&call->control->ledger, info, NULL);
    fail_bind(call, why);
}

static void on_bound(void *arg, const struct kube_reply *reply)
{
    struct extender_call *call = arg;
    struct control *control = call->control;
    struct object_ref pod = bind_ref(call);
    struct pod_info *info = ledger_pod(&control->ledger, pod.uid);
    control->binds_in_flight--;
    if (reply->ok) { /* the allocation stays until the watch shows the pod bound, or gone */
        log_info("pod %s/%s is bound to %s", pod.namespace, pod.name,
                 json_text_at(call->body, "Node"));
        control->counts.bound++;
        call_reply(call, json_object());
        return;
    }
    /* After no answer, a server's error or a conflict, the pod may be bound all the same. */
    bool is_definite = reply->status / 100 == 4 && reply->status != 409;
    if (info && !info->pod->node && info->allocations) {
        info->allocations->expires = now_ms() + WATCH_SILENCE_MS + ASSUME_MS;
        if (is_definite)
            ledger_release(&control->ledger, info, NULL);
        if (reply->status == 409 && call->conflicts < MOST_CONFLICTS) {
            timer_set(call->timer, CONFLICT_MS << call->conflicts++);
            return;
        }
    }
    fail_bind(call, reply->why.text);
}

/* The pod's assumed allocation on the node, made anew if it has expired or is no longer valid. */
static struct allocation *assume_for_bind(struct ledger *ledger, struct pod_info *info,
                                          const char *name, struct error *err)
{
    struct allocation *assumed = pod_allocation_on(info, ledger_node(ledger, name));
    if (assumed && !assumed_is_valid(assumed, now_ms()))
        assumed = NULL;
    ledger_release(ledger, info, assumed);
    if (assumed)
        return assumed;
    struct node *node = ledger_node(ledger, name);
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    struct cycle cycle = cycle_begin(ledger, info, now_ms());
    cycle.nodes = &node;
    cycle.n_nodes = 1;
    cycle.goal = CYCLE_PLACE;
    AUTO(decision) decision = sched_run(&snapshot, &cycle, NULL);
    if (decision.type == DECISION_PLACE) {
        snapshot_commit(&snapshot, now_ms() + ASSUME_MS);
        return pod_allocation_on(info, node);
    }
    struct unschedulable_reason why;
    fit_pod(&cycle, node, NULL, &why);
    AUTO_FREE char *text = reason_text(&why);
    error_write(err, "the pod no longer fits on %s: %s", name, text);
    return NULL;
}

/* The annotations that the pod is bound with, or NULL if it is given no device by name. */
static json_t *annotations_for(const struct allocation *assumed)
{
    if (!assumed->assumed.count && !assumed->assumed.revocable) /* a claim can be a loan too */
        return NULL;
    json_t *annotations = json_object();
    if (assumed->assumed.count)
        assumed->info->pod->kind->write_allocation(assumed, annotations);
    for_each_ledger_hook (write_allocation)
        hooks->write_allocation(assumed, annotations);
    return annotations;
}

static bool is_taken_over(struct extender_call *call, const struct allocation *assumed)
{
    for_each_control_hook (call->control, pre_bind)
        if (hooks->pre_bind(state, call, assumed))
            return true;
    return false;
}

/*
 * The API server copies a Binding's annotations to the pod, so this is the only write. Takes
 * `annotations`, which may be NULL. A `version` other than 0 is a precondition, with which a later
 * leader can make this Binding fail: see control/lead.h.
 */
static void send_binding(struct extender_call *call, json_t *annotations, int64_t version)
{
    struct object_ref pod = bind_ref(call);
    json_t *metadata = json_pack("{ss ss}", "name", pod.name, "uid", pod.uid);
    if (version)
        json_object_set_new(metadata, "resourceVersion", json_sprintf("%" PRId64, version));
    if (annotations)
        json_object_set_new(metadata, "annotations", annotations);
    json_t *target = json_pack("{ss ss}", "kind", "Node", "name", json_text_at(call->body, "Node"));
    json_t *binding = json_pack("{ss ss so so}", "apiVersion", "v1", "kind", "Binding", "metadata",
                                metadata, "target", target);
    AUTO_FREE char *path = pod_path(pod, "/binding");
    call->control->binds_in_flight++;
    kube_write(&call->control->kube, "POST", path, binding, on_bound, call);
}

static void bind_with_devices(struct extender_call *call, struct pod_info *info, const char *node)
{
    if (info->pod->fault) {
        fail_bind(call, info->pod->fault);
        return;
    }
    struct error err;
    struct allocation *assumed = assume_for_bind(&call->control->ledger, info, node, &err);
    if (!assumed) {
        fail_bind(call, err.text);
        return;
    }
    assumed->expires = max64(assumed->expires, now_ms() + ASSUME_MS);
    if (is_taken_over(call, assumed))
        return;
    assumed->expires = FOREVER;
    ledger_set_victims(&call->control->ledger, info, NULL);
    send_binding(call, annotations_for(assumed), info->pod->version);
}

static void permit(struct extender_call *call, struct pod_info *info)
{
    struct control *control = call->control; /* the hook may free the call */
    for_each_control_hook (control, permit)
        hooks->permit(state, call, info);
}

void serve_bind(struct extender_call *call)
{
    struct object_ref pod = bind_ref(call);
    const char *node = json_text_at(call->body, "Node");
    if (!pod.namespace || !pod.name || !pod.uid || !node || !text_is_name(pod.namespace) ||
        !text_is_name(pod.name) || !text_is_name(node)) {
        call_fail(call, "expected PodName, PodNamespace, PodUID and Node");
        return;
    }
    close_selection(call->extender, pod.uid);
    struct pod_info *info = ledger_pod(&call->control->ledger, pod.uid);
    if (!info)
        fail_bind(call, "the pod is gone");
    else if (info->pod->node)
        fail_bind(call, "the pod is bound already");
    else if (pod_awaits_group(info))
        permit(call, info);
    else if (pod_needs_devices(info->pod))
        bind_with_devices(call, info, node);
    else
        send_binding(call, NULL, 0);
}
