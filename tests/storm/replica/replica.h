/*
 * The two replicas of control. Each is a process of its own that runs `kerf control` on seam.c, so
 * one that is killed has lost all its memory. Kubelet starts it again.
 */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "replica/wire.h"

#define KERF_NAMESPACE "kerf"
#define API_SERVER "https://api.invalid"

enum { N_REPLICAS = 2 };

struct replica {
    const char *name;
    pid_t pid; /* 0 while it is down */
    int socket;
    bool is_stopping;
    int64_t frozen_until;
    int64_t isolated_until; /* from the API server, with the kube-scheduler beside it */
    int64_t knows_pods_as_of;
    struct timer *wake, *restart;
    struct exchange *exchanges;
    struct inbound_call *calls;
};

extern struct replica replicas[N_REPLICAS];

void replicas_start(void);
void replica_kill(struct replica *replica);
void replica_terminate(struct replica *replica);

/* How long a message must wait until the replica runs again; 0 if it is not frozen. */
int64_t replica_thaw_delay(const struct replica *replica);

/* Has control take one message, and acts on all that it sends. It may be dead afterwards. */
void replica_deliver(struct replica *replica, struct wire_message message);

/* `answer` is borrowed, and NULL if the call failed or timed out. */
typedef void answer_fn(void *arg, const json_t *answer);

/* A POST to the extender or the webhook. Takes `body`. The answer always comes later. */
void replica_call(struct replica *replica, const char *path, json_t *body, int64_t timeout_ms,
                  answer_fn *done, void *arg);

/* Closes the connections of all calls to the extender, whose `done` is not called. */
void replica_drop_extender_calls(struct replica *replica);
