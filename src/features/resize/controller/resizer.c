#include "features/resize/controller/resizer.h"

#include <inttypes.h>

#include "base/metrics.h"
#include "core/late_booking.h"
#include "features/resize/model/names.h"
#include "features/resize/plan/resize.h"
#include "kube/queue.h"
#include "net/loop.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/stored_forms.h"

/* A pod that cannot be changed must not stop all placement. The agent still checks what grows. */
enum { WRITES_AT_ONCE = 8, FENCE_PATIENCE_MS = 10000 };

struct resizer {
    struct control *control;
    struct queue *writes; /* by UID */
    json_t *answers;      /* by node, for those that have any */
    struct strings fenced;
    int64_t fence_until;
    uint64_t n_done, n_refused;
};

/* On a pod_info: what has been decided on one version of the pod. It is zeroed while nothing is. */
struct resize_write {
    bool is_open;
    int64_t version;
    json_t *annotations;               /* NULL if the pod is only to be changed, as a fence */
    struct device_allocations booking; /* that counts meanwhile; empty for the pod's own */
    char *outcome;                     /* for the event; NULL if this write ends no request */
    bool is_refused;
};

static void resize_write_done(void *arg)
{
    struct resize_write *write = arg;
    json_decref(write->annotations);
    device_allocations_done(&write->booking);
    free(write->outcome);
    *write = (struct resize_write){0};
}

static const struct state_type write_type = {.size = sizeof(struct resize_write),
                                             .done = resize_write_done};

/* `info` may be NULL. */
static struct resize_write *open_write(const struct pod_info *info)
{
    struct resize_write *write = info ? states_find(&info->states, &write_type) : NULL;
    if (!write || !write->is_open)
        return NULL;
    return write;
}

static struct resize_write *begin_write(struct pod_info *info)
{
    struct resize_write *write = states_need(&info->states, &write_type);
    write->is_open = true;
    write->version = info->pod->version;
    return write;
}

/* `message` is NULL while the result is pending. */
static void set_status(struct resize_write *write, const char *request, const char *message)
{
    AUTO_FREE char *shown = xstrdup(request);
    text_make_printable(shown);
    const char *result = RESULT_PENDING;
    if (message) {
        result = write->is_refused ? RESULT_REFUSED : RESULT_DONE;
        write->outcome = xstrdup(message);
        text_make_printable(write->outcome);
    }
    AUTO_JSON *status = json_pack("{sI ss ss ss*}", "id", (json_int_t)write->version, "request",
                                  shown, "result", result, "message", write->outcome);
    AUTO_FREE char *text = json_write(status);
    json_object_set_new(write->annotations, POD_RESIZE_STATUS, json_string(text));
}

static void set_booking(struct resize_write *write, const struct pod *pod,
                        const struct device_allocations *booking)
{
    AUTO_FREE char *text = device_allocations_encode(booking, pod->n_containers);
    json_object_set_new(write->annotations, POD_DEVICES_ALLOCATED, json_string(text));
}

static void take_request(struct resizer *resizer, struct pod_info *info, const char *request)
{
    struct ledger *ledger = &resizer->control->ledger;
    struct resize_write *write = begin_write(info);
    write->annotations = json_pack("{sn}", POD_RESIZE);
    AUTO(resize_order) order = {0};
    struct error err;
    if (resize_plan(ledger, info, request, now_ms(), wall_ms(), &order, &write->booking, &err) <
        0) {
        write->is_refused = true;
        set_status(write, request, err.text);
        return;
    }
    AUTO_FREE char *text = resize_order_encode(&order, info->pod->n_containers);
    json_object_set_new(write->annotations, POD_RESIZING, json_string(text));
    set_booking(write, info->pod, &write->booking);
    set_status(write, request, NULL);
    ledger_assume_bound(ledger, info, &write->booking);
}

static void take_answer(struct resizer *resizer, struct pod_info *info,
                        const struct resize_order *order)
{
    const json_t *answer = json_at(resizer->answers, info->pod->node, info->pod->uid);
    if (!json_is_integer(json_at(answer, ANSWER_ID)) || json_int_at(answer, ANSWER_ID) != order->id)
        return;
    const char *why_not = json_text_at(answer, ANSWER_REFUSED);
    struct resize_write *write = begin_write(info);
    write->annotations = json_pack("{sn}", POD_RESIZING);
    write->is_refused = why_not;
    AUTO_FREE char *message = NULL;
    if (why_not)
        message = xprintf("container %.*s: %.400s", (int)strcspn(order->request, "="),
                          order->request, why_not);
    else
        message = resize_describe(info->pod, order);
    set_booking(write, info->pod, why_not ? &order->from : &order->to);
    set_status(write, order->request, message);
}

/* A request waits for the pod to run, and for the order before it to end. */
static void decide(struct resizer *resizer, struct pod_info *info)
{
    const struct pod *pod = info->pod;
    if (resize_order_of(pod))
        take_answer(resizer, info, resize_order_of(pod));
    else if (pod_resize_request(pod) && pod->admitted && !pod->pending)
        take_request(resizer, info, pod_resize_request(pod));
}

struct resize_call {
    struct control *control;
    struct work *work;
};

static void on_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct resize_call *call = arg;
    const struct pod_info *info = ledger_pod(&call->control->ledger, work_key(call->work));
    if (reply->status == 409 || reply->status == 404) { /* the watch will show what has changed */
        work_done(call->work);
        return;
    }
    if (info && reply->status >= 400 && reply->status < 500)
        event_raise(&call->control->kube, pod_ref(info->pod), true, "ResizeDelayed",
                    "control cannot change the pod, and keeps trying: %s", reply->why.text);
    work_written(call->work, reply);
}

static void write_pod(void *arg, struct work *work)
{
    struct resizer *resizer = arg;
    struct control *control = resizer->control;
    struct pod_info *info = ledger_pod(&control->ledger, work_key(work));
    if (info && !open_write(info) && control_may_act(control))
        decide(resizer, info);
    const struct resize_write *write = open_write(info);
    if (!write || !control_is_leading(control) ||
        (write->annotations && !control_may_act(control))) {
        work_done(work);
        return;
    }
    struct resize_call *call = NEW(resize_call);
    *call = (struct resize_call){control, work};
    if (!write->annotations) {
        requeue_touch(control, info->pod, on_written, call);
        return;
    }
    AUTO_FREE char *path = pod_path(pod_ref(info->pod), "");
    json_t *patch =
        json_pack("{s{so sO}}", "metadata", "resourceVersion",
                  json_sprintf("%" PRId64, write->version), "annotations", write->annotations);
    kube_write(&control->kube, "PATCH", path, patch, on_written, call);
}

static void queue_if_open(struct resizer *resizer, const struct pod *pod)
{
    if (pod_resize_request(pod) || resize_order_of(pod))
        queue_add(resizer->writes, pod->uid);
}

/* It is the watch that tells of an outcome, since the reply to a write that landed can be lost. */
static void report_outcome(struct resizer *resizer, const struct pod *pod,
                           const struct resize_write *write)
{
    const char *status = json_text_at(write->annotations, POD_RESIZE_STATUS);
    if (!write->outcome || !status || !pod_has_resize_status(pod, status))
        return;
    resizer->n_refused += write->is_refused;
    resizer->n_done += !write->is_refused;
    event_raise(&resizer->control->kube, pod_ref(pod), write->is_refused,
                write->is_refused ? "ResizeRefused" : "Resized", "%s", write->outcome);
}

void resizer_pod_changed(struct resizer *resizer, const struct pod_info *info)
{
    struct ledger *ledger = &resizer->control->ledger;
    struct resize_write *write = open_write(info);
    if (write && (write->version != info->pod->version || !info->pod->node)) {
        report_outcome(resizer, info->pod, write);
        resize_write_done(write);
    } else if (write && write->booking.count) { /* a new list has shown the same version */
        ledger_assume_bound(ledger, ledger_pod(ledger, info->pod->uid), &write->booking);
    }
    queue_if_open(resizer, info->pod);
}

void resizer_node_changed(struct resizer *resizer, const char *name, const json_t *object)
{
    json_object_del(resizer->answers, name);
    if (!object)
        return;
    struct node *node = ledger_node(&resizer->control->ledger, name);
    const char *text = json_text_at(object, "metadata", "annotations", NODE_RESIZE_ANSWERS);
    node->agent_resizes = text;
    if (!text || streq(text, "{}"))
        return;
    struct error ignored; /* the agent puts back an annotation that was edited */
    AUTO_JSON *answers = json_read(text, strlen(text), NULL, &ignored);
    if (!json_object_size(answers))
        return;
    json_object_set(resizer->answers, name, answers);
    for (const struct allocation *each = node->allocations; each; each = each->next)
        queue_if_open(resizer, each->info->pod);
}

void resizer_resume(struct resizer *resizer)
{
    strings_done(&resizer->fenced);
    for (struct pod_info *info = resizer->control->ledger.pod_infos; info; info = info->hh.next)
        queue_if_open(resizer, info->pod);
}

/* What this replica decided in an earlier term is not sent again, but it may still land too. */
void resizer_fence(struct resizer *resizer)
{
    strings_done(&resizer->fenced);
    resizer->fence_until = now_ms() + FENCE_PATIENCE_MS;
    for (struct pod_info *info = resizer->control->ledger.pod_infos; info; info = info->hh.next) {
        if (!pod_resize_request(info->pod) || info->pod->pending || !pod_has_shares(info->pod))
            continue;
        json_decref(MOVE(begin_write(info)->annotations));
        strings_add(&resizer->fenced, info->pod->uid);
        queue_add(resizer->writes, info->pod->uid);
    }
}

bool resizer_is_restoring(const struct resizer *resizer)
{
    for (size_t i = 0; i < resizer->fenced.count && now_ms() < resizer->fence_until; i++) {
        const struct resize_write *write =
            open_write(ledger_pod(&resizer->control->ledger, resizer->fenced.items[i]));
        if (write && !write->annotations)
            return true;
    }
    return false;
}

void resizer_metrics(const struct resizer *resizer, struct buf *out)
{
    metric_family(out, "kerf_resizes_total", "counter", "Requests to resize a share that ended.");
    metric_sample(out, "kerf_resizes_total", LABELS("result", RESULT_DONE),
                  (double)resizer->n_done);
    metric_sample(out, "kerf_resizes_total", LABELS("result", RESULT_REFUSED),
                  (double)resizer->n_refused);
}

struct resizer *resizer_start(struct control *control)
{
    struct resizer *resizer = NEW(resizer);
    resizer->control = control;
    resizer->answers = json_object();
    resizer->writes = queue_new("resizing the pod", WRITES_AT_ONCE, write_pod, resizer);
    return resizer;
}
