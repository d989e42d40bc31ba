/*
 * kube-scheduler's extender protocol: in and out only. extender.c takes the calls, and filter.c,
 * prioritize.c, preempt.c and bind.c answer them with what the scheduling cycle decides.
 */
#pragma once

#include "api/extender/candidate_nodes.h"
#include "control/control.h"

struct extender {
    struct control *control;
    struct http_server *server;
    struct node_index index;
    struct pending_selection {
        char *uid;   /* of the pod whose node kube-scheduler is choosing; NULL if there is none */
        char *names; /* as candidate_nodes_read() takes them */
        int64_t since;
    } selection;
};

/* Listens on options.extender_listen, for as long as the process lives. */
int extender_start(struct control *control, struct error *err);

/* One call of kube-scheduler. It is served only while this replica leads on a synced ledger. */
struct extender_call {
    struct extender *extender;
    struct control *control;
    json_t *body;
    void (*serve)(struct extender_call *call); /* must end in one of the three functions below */
    struct evhttp_request *request;
    struct timer *timer;
    int64_t arrived;
    bool locked;   /* a module's `pre_bind` has the lock that it needs on the node */
    int conflicts; /* Bindings that were refused because the pod had changed */
};

/* Takes `body`, and frees the call. */
void call_reply(struct extender_call *call, json_t *body);
void call_fail(struct extender_call *call, const char *why);

/* Serves the call again in a moment. */
void call_postpone(struct extender_call *call);

/* The call's pod in the ledger. If there is none, the call has been answered. */
struct pod_info *call_pod(struct extender_call *call);

void serve_filter(struct extender_call *call);
void serve_prioritize(struct extender_call *call);
void serve_preempt(struct extender_call *call);
void serve_bind(struct extender_call *call);

/* Ends the pending selection, if it is this pod's: kube-scheduler has chosen, or starts over. */
void close_selection(struct extender *extender, const char *uid);

/* Fails a bind that was never sent, and drops the pod's assumed allocation. */
void bind_refuse(struct extender_call *call, const char *why);
