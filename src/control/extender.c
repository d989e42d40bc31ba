#include "control/extender.h"

#include "net/http_server.h"
#include "net/loop.h"

enum {
    MAX_BODY = 8 << 20,
    /* How long a call waits for the ledger or the lead; less than the scheduler's time-out. */
    PATIENCE_MS = 20000,
};

void call_reply(struct call *call, json_t *body)
{
    http_reply_json(call->request, body);
    json_decref(call->body);
    timer_free(call->timer);
    free(call);
}

void call_fail(struct call *call, const char *why)
{
    call_reply(call, json_pack("{ss+}", "Error", "kerf: ", why));
}

void call_postpone(struct call *call)
{
    timer_set(call->timer, 2);
}

/* kube-scheduler can win its Lease, and call, a moment before our watch shows that. */
static void serve_when_ready(void *arg)
{
    struct call *call = arg;
    const struct control *control = call->control;
    bool leading = sync_is_leading(control);
    if (control->stopping_since)
        call_fail(call, "stopping");
    else if (leading && sync_is_whole(control))
        call->serve(call);
    else if (now_ms() - call->arrived >= PATIENCE_MS)
        call_fail(call, leading ? "still reading the cluster" : "another replica leads");
    else
        timer_set(call->timer, 20);
}

static const struct json_shape call_shape[] = {
    {"Pod", pod_shape, false},     KEEP("Pod*"), KEEP("Node"), {"NodeNames", json_joined, false},
    KEEP("NodeNameToMetaVictims"), {0}};

static void accept_call(struct control *control, struct evhttp_request *request,
                        void (*serve)(struct call *call))
{
    json_t *body = http_read_json(request, call_shape);
    if (!body)
        return;
    struct call *call = NEW(call);
    *call = (struct call){control,  body, serve, request, timer_new(serve_when_ready, call),
                          now_ms(), false};
    serve_when_ready(call);
}

#define VERB(name)                                                           \
    static void accept_##name(void *control, struct evhttp_request *request) \
    {                                                                        \
        accept_call(control, request, serve_##name);                         \
    }
VERB(filter)
VERB(prioritize)
VERB(preempt)
VERB(bind)

int extender_start(struct control *control, struct error *err)
{
    static const struct http_route routes[] = {
        {EVHTTP_REQ_POST, "/filter", accept_filter},
        {EVHTTP_REQ_POST, "/prioritize", accept_prioritize},
        {EVHTTP_REQ_POST, "/preempt", accept_preempt},
        {EVHTTP_REQ_POST, "/bind", accept_bind},
        {0},
    };
    /* Whoever reaches this port can bind and evict pods. */
    struct http_listener listener = {control->options.extender_listen, routes, control, MAX_BODY,
                                     .loopback_only = true};
    control->extender = http_server_start(&listener, err);
    return control->extender ? 0 : error_wrap(err, "--extender-listen");
}
