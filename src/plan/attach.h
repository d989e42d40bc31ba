/*
 * The state machine that gives one node the cards that are claimed for it, and takes back the
 * rest. It makes one change at a time, by the steps in journal.h. Each call yields one move, and
 * every step is in the journal before it is acted on.
 */
#pragma once

#include "model/claim.h"
#include "model/errand.h"
#include "model/ledger.h"

/* What this process has learnt about the node. Losing it costs only time. */
struct recall {
    struct errand answer; /* the last */
    int failures;         /* of errands, in this step */
    int64_t retry_at;
    int64_t untried_since;  /* the step of which it is sure that nothing has had an effect */
    int64_t stranger_until; /* 0 unless the fabric did not know the node when last asked */

    json_t *setbacks[2]; /* for attaching and detaching; by owner: failures, until, why */
    json_t *idle;        /* by UUID, since when no pod has had a card that nobody claims */
    json_t *refusals;    /* by pod UID, why its last eviction failed */
    json_t *troubles;    /* by block, from the last check */
    int64_t checked_at;

    struct error note; /* what the change waits for */
    bool troubled;
};

void recall_start(struct recall *recall);
void recall_done(struct recall *recall);

/* Takes the contents of an errand that has ended. */
void recall_hear(struct recall *recall, struct errand *errand, int64_t now);

/* Whether attaching for this owner failed here a short while ago. */
bool recall_shuns(const struct recall *recall, const char *owner, int64_t now);

struct scene {
    const struct berth *berth;
    const struct node *node;
    struct recall *recall;
    const struct claim *claims; /* those that name the node, or that its journal names */
    size_t n_claims;
    const struct strings *taken; /* blocks that other nodes have chosen */
    bool names_cards;
    int64_t now; /* ms of the wall clock */
    int64_t patience, idle_time, check_period;
};

/* At most one of a write, an errand and evictions. A zeroed struct does nothing. */
struct move {
    struct journal next;
    bool write;
    struct errand errand;
    struct strings evictions; /* pod UIDs */
    int64_t again_ms;         /* when to look again if nothing happens; 0 for never */

    const char *reason; /* of an event on the Node; NULL for none */
    bool warning;
    struct error news;
};

void attach_plan(const struct scene *scene, struct move *move);
void move_done(struct move *move);

/* Adds what this node has to say of a claim. */
void attach_progress(const struct scene *scene, const struct claim *claim,
                     struct progress *progress);

/* Whether kerf's agent serves the node, or will once there is a driver. */
bool node_has_agent(const struct berth *berth, const struct node *node);

/* The pods and holds that have a card, or may have it. */
size_t guest_users(const struct scene *scene, const struct guest *guest);
