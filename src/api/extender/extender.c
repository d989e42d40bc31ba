#include "api/extender/extender.h"

#include <sys/resource.h>

#include "core/names.h"
#include "net/http_server.h"
#include "net/loop.h"

enum {
    MAX_BODY = 8 << 20,
    /* How long a call waits for the ledger or the lead; less than the scheduler's time-out. */
    PATIENCE_MS = 20000,
};

void call_reply(struct extender_call *call, json_t *body)
{
    http_reply_json(call->request, body);
    json_decref(call->body);
    timer_free(call->timer);
    free(call);
}

void call_fail(struct extender_call *call, const char *why)
{
    call_reply(call, json_pack("{ss+}", "Error", "kerf: ", why));
}

void call_postpone(struct extender_call *call)
{
    timer_set(call->timer, 2);
}

struct pod_info *call_pod(struct extender_call *call)
{
    struct control *control = call->control;
    struct pod *pod = pod_read(json_at(call->body, "Pod"), &control->settings);
    if (!pod || pod->node) {
        call_fail(call, "expected an unbound Pod");
        pod_free(pod);
        return NULL;
    }
    if (pod->fault) {
        event_raise(&control->kube, pod_ref(pod), true, "FilteringFailed", "%s", pod->fault);
        call_fail(call, pod->fault);
        pod_free(pod);
        return NULL;
    }
    struct pod_info *info = ledger_meet_pod(&control->ledger, pod, now_ms() + ASSUME_MS);
    if (info->pod->node) {
        call_fail(call, "the pod is bound already");
        return NULL;
    }
    return info;
}

/* kube-scheduler can win its Lease, and call, a moment before our watch shows that. */
static void serve_when_ready(void *arg)
{
    struct extender_call *call = arg;
    const struct control *control = call->control;
    if (control->stopping_since) {
        call_fail(call, "stopping");
    } else if (control_may_act(control)) {
        call->serve(call);
    } else if (now_ms() - call->arrived >= PATIENCE_MS) {
        AUTO_FREE char *cause = control_why_inactive(control);
        AUTO_FREE char *why = xprintf(NOT_SCHEDULING "%s", cause);
        call_fail(call, why);
    } else {
        timer_set(call->timer, 20);
    }
}

static const struct field_mask call_mask[] = {
    {"Pod", pod_mask, false},      KEEP("Pod*"), KEEP("Node"), {"NodeNames", json_joined, false},
    KEEP("NodeNameToMetaVictims"), {0}};

static void accept_call(struct extender *extender, struct evhttp_request *request,
                        void (*serve)(struct extender_call *call))
{
    json_t *body = http_read_json(request, call_mask);
    if (!body)
        return;
    struct extender_call *call = NEW(extender_call);
    *call = (struct extender_call){.extender = extender,
                                   .control = extender->control,
                                   .body = body,
                                   .serve = serve,
                                   .request = request,
                                   .timer = timer_new(serve_when_ready, call),
                                   .arrived = now_ms()};
    serve_when_ready(call);
}

#define VERB(name)                                                            \
    static void accept_##name(void *extender, struct evhttp_request *request) \
    {                                                                         \
        accept_call(extender, request, serve_##name);                         \
    }
VERB(filter)
VERB(prioritize)
VERB(preempt)
VERB(bind)

/* Each parked bind has a connection, and a container's soft limit can be as low as 1,024. */
static void allow_all_files(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

int extender_start(struct control *control, struct error *err)
{
    static const struct http_route routes[] = {
        {EVHTTP_REQ_POST, "/filter", accept_filter},
        {EVHTTP_REQ_POST, "/prioritize", accept_prioritize},
        {EVHTTP_REQ_POST, "/preempt", accept_preempt},
        {EVHTTP_REQ_POST, "/bind", accept_bind},
        {0},
    };
    static struct extender extender;
    extender.control = control;
    /* Whoever reaches this port can bind and evict pods. */
    struct http_listener listener = {control->options.extender_listen, routes, &extender, MAX_BODY,
                                     .loopback_only = true};
    allow_all_files();
    extender.server = http_server_start(&listener, err);
    if (!extender.server)
        return error_wrap(err, "--extender-listen");
    return 0;
}
