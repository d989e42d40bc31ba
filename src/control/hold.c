/*
 * Holds room for large pods, as sched/reserve.h decides. A reservation counts in the ledger at
 * once. It is then written to its Node, for a later leader and `kerf why`, and with a taint where
 * other schedulers' pods could take the CPU or memory that it is short of.
 */
#include "base/hash.h"
#include "control/control.h"
#include "core/names.h"
#include "kube/queue.h"
#include "net/loop.h"
#include "sched/eligible.h"
#include "sched/reserve.h"

enum { ROUND_MS = 1000, TOLERATIONS_PER_ROUND = 5 };

struct holding {
    struct control *control;
    struct timer *timer;
    struct queue *pods, *nodes;
};

struct holding_call {
    struct control *control;
    struct work *work;
};

struct reserve_round hold_round(struct control *control)
{
    return (struct reserve_round){&control->ledger, &control->settings, now_ms(), wall_ms()};
}

static void get_object(struct control *control, struct work *work, const char *path,
                       kube_done_fn *done)
{
    struct holding_call *call = NEW(holding_call);
    *call = (struct holding_call){control, work};
    kube_write(&control->kube, "GET", path, NULL, done, call);
}

/* The caller owns the result. If that is NULL, the work has been ended or set to be retried. */
static json_t *object_of(const struct holding_call *call, const struct kube_reply *reply)
{
    struct error err = reply->why;
    json_t *object = NULL;
    if (reply->status == 404 || !control_may_act(call->control)) {
        work_done(call->work);
        return NULL;
    }
    if (reply->ok)
        object = json_read_stored(buf_text(reply->body), reply->body->length, NULL, &err);
    if (!object)
        work_retry(call->work, err.text);
    return object;
}

/* The lists in a spec are replaced whole, so the write names the version that it was made from. */
static json_t *patch_of(const json_t *object, const char *key, json_t *list)
{
    return json_pack("{s{sO*} s{so}}", "metadata", "resourceVersion",
                     json_at(object, "metadata", "resourceVersion"), "spec", key, list);
}

/* A pod lacks the toleration if the webhook was not called for it, or is older than held room. */
static void add_toleration(const struct holding_call *call, struct pod_info *info,
                           const json_t *object)
{
    json_t *tolerations = tolerations_with_held_room(json_at(object, "spec"));
    info->held.tolerates = true;
    if (!tolerations) {
        work_done(call->work);
        return;
    }
    AUTO_FREE char *path = pod_path(pod_ref(info->pod), "");
    kube_write(&call->control->kube, "PATCH", path, patch_of(object, "tolerations", tolerations),
               work_written, call->work);
}

static uint64_t selectable_hash(const struct node *node)
{
    return hash_text(1, node->selectable);
}

static void on_pod(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct holding_call *call = arg;
    struct control *control = call->control;
    AUTO_JSON *object = object_of(call, reply);
    if (!object)
        return;
    struct pod_info *info = ledger_pod(&control->ledger, work_key(call->work));
    if (!info || info->allocations) {
        work_done(call->work);
        return;
    }
    const json_t *spec = json_at(object, "spec");
    struct reserve_round round = hold_round(control);
    if (info->reservation && !pod_spec_allows_node(spec, info->reservation->node))
        ledger_unreserve(&control->ledger, info->reservation);
    if (reserve_next(&round) == info && reserve_for(&round, info, spec)) {
        AUTO_FREE char *text = reservation_describe(info->reservation);
        event_raise(&control->kube, pod_ref(info->pod), false, "RoomHeld", "%s", text);
    }
    if (info->reservation)
        info->reservation->checked_node = selectable_hash(info->reservation->node);
    add_toleration(call, info, object);
}

/* The ledger does not keep a pod's selectors and tolerations. */
static void hold_for_pod(void *arg, struct work *work)
{
    struct control *control = arg;
    const struct pod_info *info = ledger_pod(&control->ledger, work_key(work));
    if (!info) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = pod_path(pod_ref(info->pod), "");
    get_object(control, work, path, on_pod);
}

static bool needs_taint(const struct node *node)
{
    return node->reservation && node->reservation->needs_taint;
}

/* NULL if the node has no reservation. The caller frees it. */
static char *annotation_for(const struct node *node)
{
    if (!node->reservation)
        return NULL;
    return reservation_encode(node->reservation);
}

static bool is_written(const struct node *node)
{
    AUTO_FREE char *annotation = annotation_for(node);
    return streq(annotation, node->stored_reservation) &&
           needs_taint(node) == node->has_reservation_taint;
}

static void on_node(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct holding_call *call = arg;
    AUTO_JSON *object = object_of(call, reply);
    if (!object)
        return;
    const struct node *node = ledger_node(&call->control->ledger, work_key(call->work));
    if (!node || !node->exists || is_written(node)) {
        work_done(call->work);
        return;
    }
    json_t *taints = json_array();
    for_each_json (taint, json_at(object, "spec", "taints"))
        if (!streq(json_text_at(taint, "key"), HELD_ROOM_TAINT))
            json_array_append(taints, taint);
    if (needs_taint(node))
        json_array_append_new(taints,
                              json_pack("{ss ss}", "key", HELD_ROOM_TAINT, "effect", "NoSchedule"));
    AUTO_FREE char *annotation = annotation_for(node);
    json_t *patch = patch_of(object, "taints", taints);
    json_object_set_new(json_at(patch, "metadata"), "annotations",
                        json_pack("{ss?}", NODE_HELD_ROOM, annotation));
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", node->name);
    kube_write(&call->control->kube, "PATCH", path, patch, work_written, call->work);
}

static void write_node(void *control, struct work *work)
{
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", work_key(work));
    get_object(control, work, path, on_node);
}

/* The taint must not stop the pods that are ahead of its holder. */
static void admit_pods_ahead(struct holding *holding)
{
    const struct ledger *ledger = &holding->control->ledger;
    const struct pod *last = NULL;
    for (const struct reservation *each = ledger->reservations; each; each = each->next)
        if (each->needs_taint && (!last || pod_is_ahead_of(last, each->holder->pod)))
            last = each->holder->pod;
    int left = TOLERATIONS_PER_ROUND;
    for (const struct pod_info *info = ledger->unbound; last && info && left; info = info->next) {
        if (info->pod->is_ours && info->pod->unschedulable && !info->allocations &&
            !info->held.tolerates && pod_is_ahead_of(info->pod, last)) {
            queue_add(holding->pods, info->pod->uid);
            left--;
        }
    }
}

static void run_round(void *arg)
{
    struct holding *holding = arg;
    struct control *control = holding->control;
    timer_set(holding->timer, ROUND_MS);
    if (!control_may_act(control) || !control->was_acting)
        return;
    struct reserve_round round = hold_round(control);
    reserve_review(&round);
    struct pod_info *next = reserve_next(&round);
    if (next)
        queue_add(holding->pods, next->pod->uid);
    for (const struct reservation *each = control->ledger.reservations; each; each = each->next)
        if (each->checked_node != selectable_hash(each->node))
            queue_add(holding->pods, each->holder->pod->uid);
    admit_pods_ahead(holding);
    for (const struct node *node = control->ledger.nodes; node; node = node->hh.next)
        if (node->exists && !is_written(node))
            queue_add(holding->nodes, node->name);
}

void hold_start(struct control *control)
{
    static struct holding self;
    struct holding *holding = &self;
    holding->control = control;
    holding->pods = queue_new("holding room for pod", 1, hold_for_pod, control);
    holding->nodes = queue_new("recording the held room of", 2, write_node, control);
    holding->timer = timer_new(run_round, holding);
    timer_set(holding->timer, ROUND_MS);
}
