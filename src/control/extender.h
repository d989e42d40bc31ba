/* The calls of kube-scheduler. extender.c takes them; filter.c and bind.c answer them. */
#pragma once

#include "control/control.h"

/* Nothing tells us of a rollback. A pod whose hold ran out is fitted again at its bind. */
enum { HOLD_MS = 30000 };

/* A verb is served only while this replica leads and its ledger is whole. */
struct call {
    struct control *control;
    json_t *body;
    void (*serve)(struct call *call); /* must end in one of the three functions below */
    struct evhttp_request *request;
    struct timer *timer;
    int64_t arrived;
    bool locked; /* a bind has HAMi's lock on its node */
};

/* Takes `body`, and frees the call. */
void call_reply(struct call *call, json_t *body);
void call_fail(struct call *call, const char *why);

/* Serves the call again in a moment. */
void call_postpone(struct call *call);

void serve_filter(struct call *call);
void serve_prioritize(struct call *call);
void serve_preempt(struct call *call);
void serve_bind(struct call *call);

/* The scheduler has chosen among the nodes that this pod was offered, if it was offered several. */
void close_choice(struct control *control, const char *uid);

/* Fails a bind that was never sent, and drops the pod's hold. */
void bind_refuse(struct call *call, const char *why);

/* Serves the bind again once it has the lock, or refuses it. */
void hami_lock(struct call *call);
