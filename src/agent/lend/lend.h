/*
 * Lending in the agent.
 *
 *   part.c    flags and hooks
 *   rounds.c  runs the warden (warden.h), and carries its results to the API server
 *   cards.c   the Device, and the list of idle cards
 *
 * Loans give way to owners in usage.c and contention.c, even with this part switched off.
 */
#pragma once

#include "agent/lend/warden.h"
#include "agent/parts.h"
#include "kube/queue.h"
#include "plan/lull.h"

struct lender {
    struct agent *agent;
    enum { NODE_AGENT_AUTO, NODE_AGENT_KERF, NODE_AGENT_KOORDLET } node_agent;
    struct strings koordlets; /* the UIDs of their pods on this node */

    struct warden warden;
    _Atomic bool in_round; /* a thread works on the warden */
    bool warden_away;      /* until the loop has heard that it is done */
    struct news {          /* of pods, meanwhile */
        char *uid;
        struct ward *ward;
        UT_hash_handle hh;
    } * news;
    struct mirror metric;
    struct timer *next_round;
    struct error trouble; /* the last round's */
    int64_t started_at, reported_at, linked_at;
    bool reporting;
    int64_t quota;
    uint64_t evictions;

    struct mirror device;
    struct queue *device_writer;

    int64_t idle_wait; /* milliseconds */
    struct idle_card {
        char *uuid;
        struct idle_offer offer;
    } * cards;
    size_t n_cards;
    struct timer *idle_check;
};

/* False where Koordinator's own agent measures and guards the node. */
static inline bool lender_is_node_agent(const struct lender *lender)
{
    return lender->node_agent == NODE_AGENT_KERF ||
           (lender->node_agent == NODE_AGENT_AUTO && !lender->koordlets.count);
}

void rounds_start(struct lender *lender);
void rounds_put_pod(struct lender *lender, const char *uid, const json_t *object);
void rounds_stop(struct lender *lender);

void lender_cards_start(struct lender *lender);

/* These are hooks, whose `arg` is the lender. */
void lender_write_device(void *arg);
void lender_annotate(void *arg, json_t *annotations);
json_t *lender_gpu_usage(void *arg, const char *uid); /* for warden_status() */
