/* One operation while it runs: what client.c and login.c share. */
#pragma once

#include "features/fabric/client/client.h"

struct running_operation {
    struct fabric_client *fabric;
    struct fabric_exchange exchange;
    struct timer *timer; /* goes on with the next call */
    int64_t deadline;
    uint64_t term;
    char *monitor;  /* the path of the task monitor for the last write, or NULL */
    char *token;    /* the token that the last call was sent with */
    int misses;     /* calls in a row that got no reply */
    int polls;      /* of task monitors */
    bool logged_in; /* it has just logged in itself, so a 401 is final */
    void (*done)(void *arg);
    void *arg;
};

typedef void fabric_reply_fn(void *run, const struct http_response *response);

/* Sends a call to the fabric. `form` is NULL, or else the body, which then goes with no token. */
void running_send(struct running_operation *run, struct fabric_call call, const char *form,
                  fabric_reply_fn *done);

/* Ends the operation, and frees `run`. */
void running_fail(struct running_operation *run, const char *why);

bool running_must_log_in(const struct running_operation *run);

/* Sets the timer once there is a session or a token, or fails. Other operations wait meanwhile. */
void running_log_in(struct running_operation *run);
