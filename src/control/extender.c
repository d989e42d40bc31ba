#include <inttypes.h>

#include "base/log.h"
#include "control/control.h"
#include "model/names.h"
#include "net/http_server.h"
#include "net/loop.h"
#include "plan/place.h"

enum {
    MAX_BODY = 8 << 20,
    /* Nothing tells us of a rollback. A pod whose hold ran out is fitted again at its bind. */
    HOLD_MS = 30000,
    /* How long a call waits for the ledger or the lead; less than the scheduler's time-out. */
    PATIENCE_MS = 20000,
};

struct call {
    struct control *control;
    struct evhttp_request *request;
    json_t *body;
    void (*serve)(struct call *call); /* must end in reply() */
    struct timer *timer;
    int64_t arrived;
};

static void reply(struct call *call, json_t *body)
{
    http_reply_json(call->request, body);
    json_decref(call->body);
    timer_free(call->timer);
    free(call);
}

static void reply_error(struct call *call, const char *why)
{
    reply(call, json_pack("{ss+}", "Error", "kerf: ", why));
}

/* kube-scheduler can win its Lease, and call, a moment before our watch shows that. */
static void serve_when_ready(void *arg)
{
    struct call *call = arg;
    const struct control *control = call->control;
    bool leading = sync_is_leading(control);
    if (control->stopping_since)
        reply_error(call, "stopping");
    else if (leading && sync_is_whole(control))
        call->serve(call);
    else if (now_ms() - call->arrived >= PATIENCE_MS)
        reply_error(call, leading ? "still reading the cluster" : "another replica leads");
    else
        timer_set(call->timer, 20);
}

static void accept_call(struct control *control, struct evhttp_request *request,
                        const struct json_shape *shape, void (*serve)(struct call *call))
{
    json_t *body = http_read_json(request, shape);
    if (!body)
        return;
    struct call *call = NEW(call);
    *call =
        (struct call){control, request, body, serve, timer_new(serve_when_ready, call), now_ms()};
    serve_when_ready(call);
}

static void refuse(struct call *call, struct entry *entry, struct node *const *nodes,
                   const json_t *names)
{
    struct control *control = call->control;
    struct placing placing = placing_of(&control->ledger, entry, now_ms());
    json_t *reasons = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct refusal why;
        fit_pod(&placing, nodes[i], NULL, &why);
        AUTO_FREE char *text = refusal_text(&why);
        json_object_set_new(reasons, json_string_value(json_array_get(names, i)),
                            json_string(text));
    }
    AUTO_FREE char *shortage = place_shortage(&placing, nodes, json_array_size(names));
    event_raise(&control->kube, pod_subject(entry->pod), true, "FilteringFailed", "%s", shortage);
    entry->refused = true;
    entry->refused_at = control->ledger.gains;
    control->counts.unplaced++;
    reply(call, json_pack("{s[] so}", "NodeNames", "FailedNodes", reasons));
}

static void place(struct call *call, struct entry *entry, const json_t *names)
{
    struct ledger *ledger = &call->control->ledger;
    size_t n_nodes = json_array_size(names);
    int64_t now = now_ms();

    /* A hold that stands is kept: a bind of it that got no answer may yet land. */
    struct booking *hold = entry->bookings;
    bool offered = false;
    for_each_json (name, hold ? names : NULL)
        offered |= streq(json_string_value(name), hold->node->name);
    if (!offered || !hold_stands(hold, now))
        hold = NULL;
    ledger_release(ledger, entry, hold);

    if (!hold) {
        AUTO_FREE struct node **nodes = xcalloc(n_nodes, sizeof(struct node *));
        for (size_t i = 0; i < n_nodes; i++) {
            const char *name = json_string_value(json_array_get(names, i));
            nodes[i] = name ? ledger_node(ledger, name) : NULL;
        }
        AUTO(grants) grants = {0};
        struct placing placing = placing_of(ledger, entry, now);
        struct node *node = place_pod(&placing, nodes, n_nodes, &grants);
        if (!node) {
            refuse(call, entry, nodes, names);
            return;
        }
        hold = ledger_hold(ledger, entry, node, &grants, 0);
    }
    hold->expires = max64(hold->expires, now + HOLD_MS);
    entry->refused = false;
    call->control->counts.placed++;
    reply(call, json_pack("{s[s]}", "NodeNames", hold->node->name));
}

static void serve_filter(struct call *call)
{
    struct control *control = call->control;
    json_t *names = json_at(call->body, "NodeNames");
    struct pod *pod = pod_read(json_at(call->body, "Pod"), &control->settings);
    if (!pod || pod->node || !json_is_array(names)) {
        reply_error(call, "expected an unbound Pod and NodeNames (nodeCacheCapable: true)");
    } else if (pod->fault) {
        event_raise(&control->kube, pod_subject(pod), true, "FilteringFailed", "%s", pod->fault);
        reply_error(call, pod->fault);
    } else {
        struct entry *entry = ledger_meet_pod(&control->ledger, MOVE(pod), now_ms() + HOLD_MS);
        if (entry->pod->node)
            reply_error(call, "the pod is bound already");
        else if (!entry->pod->n_requests)
            reply(call, json_pack("{sO}", "NodeNames", names));
        else
            place(call, entry, names);
    }
    pod_free(pod);
}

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
    reply_error(call, why);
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
        reply(call, json_object());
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
    if (fit_pod(&placing, node, &grants, &why))
        return ledger_hold(ledger, entry, node, &grants, 0);
    AUTO_FREE char *text = refusal_text(&why);
    error_write(err, "the pod no longer fits on %s: %s", name, text);
    return NULL;
}

/* The API server copies a Binding's annotations to the pod, so this is the only write. */
static void serve_bind(struct call *call)
{
    struct control *control = call->control;
    struct subject pod = bind_subject(call);
    const char *node = json_text_at(call->body, "Node");
    if (!pod.namespace || !pod.name || !pod.uid || !node || !text_is_name(pod.namespace) ||
        !text_is_name(pod.name)) {
        reply_error(call, "expected PodName, PodNamespace, PodUID and Node");
        return;
    }
    json_t *annotations = NULL;
    struct entry *entry = ledger_entry(&control->ledger, pod.uid);
    if (!entry || entry->pod->node) {
        fail_bind(call, entry ? "the pod is bound already" : "the pod is gone");
        return;
    }
    if (entry->pod->n_requests) {
        struct error err;
        struct booking *hold =
            entry->pod->fault ? NULL : hold_for_bind(&control->ledger, entry, node, &err);
        if (!hold) {
            fail_bind(call, entry->pod->fault ? entry->pod->fault : err.text);
            return;
        }
        hold->expires = FOREVER;
        AUTO_FREE char *booking = grants_encode(&hold->held, entry->pod->n_containers);
        annotations = json_pack("{ss ss so}", POD_BOOKING, booking, POD_BOOKING_NODE, node,
                                POD_BOOKING_TIME, json_sprintf("%" PRId64, (int64_t)time(NULL)));
    }
    AUTO_FREE char *path =
        xprintf("/api/v1/namespaces/%s/pods/%s/binding", pod.namespace, pod.name);
    control->binds_in_flight++;
    kube_write(&control->kube, "POST", path,
               json_pack("{ss ss s{ss ss so*} s{ss ss}}", "apiVersion", "v1", "kind", "Binding",
                         "metadata", "name", pod.name, "uid", pod.uid, "annotations", annotations,
                         "target", "kind", "Node", "name", node),
               on_bound, call);
}

static void filter_route(void *control, struct evhttp_request *request)
{
    static const struct json_shape shape[] = {{"Pod", pod_shape, false}, KEEP("NodeNames"), {0}};
    accept_call(control, request, shape, serve_filter);
}

static void bind_route(void *control, struct evhttp_request *request)
{
    accept_call(control, request, NULL, serve_bind);
}

int extender_start(struct control *control, struct error *err)
{
    static const struct http_route routes[] = {
        {EVHTTP_REQ_POST, "/filter", filter_route},
        {EVHTTP_REQ_POST, "/bind", bind_route},
        {0},
    };
    /* Whoever reaches this port can bind pods. */
    struct http_listener listener = {control->options.extender_listen, routes, control, MAX_BODY,
                                     .loopback_only = true};
    control->extender = http_server_start(&listener, err);
    return control->extender ? 0 : error_wrap(err, "--extender-listen");
}
