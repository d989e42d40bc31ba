/*
 * Who uses each card, by the driver's word and never by a container's.
 *
 *   usage.c          asks each card, and publishes the memory of processes that kerf did not place
 *   usage_metrics.c  reports memory and load
 *   contention.c     tells each container's limiter who else is running
 */
#pragma once

#include "agent/agent.h"
#include "limiter_files.h"
#include "plan/lull.h"

/* A container with processes on a card. */
struct tenant {
    char *uid, *container;
    int32_t priority;
    bool loan;
    bool on_one_card;
    uint64_t launches; /* see struct usage_file; 0 if its limiter keeps no count */
    uint64_t bytes;
    unsigned load;     /* percent */
    int64_t active_at; /* when it was last seen with a load, or 0 */

    enum contention told; /* what its limiter last heard */
    int64_t told_at;
};

struct card_usage {
    int64_t sampled_at; /* 0 if never */
    uint64_t bytes;
    unsigned load;
    bool knows_loads; /* the driver gives each process's load */
    struct tenant *tenants;
    size_t n_tenants;
    uint64_t outside_bytes;
    unsigned outside_load;

    struct lull lull;

    bool sampling;
    int64_t asked_at;
    int64_t outside_published_at;
};

struct usage_watch {
    struct card_usage cards[MAX_CARDS]; /* by NVML's index */
    struct timer *tick;
    unsigned era; /* of the indexes */
    bool telling;
};

/* Call it before the cards are first published. */
void usage_start(struct agent *agent);

/* NULL unless the card has answered lately. */
struct card_usage *usage_of_card(const struct agent *agent, const char *uuid);

/* `usage` may be NULL. */
struct tenant *usage_find_tenant(const struct card_usage *usage, const char *uid,
                                 const char *container);

/* The request that a grant serves, or NULL. */
const struct request *usage_request(const struct pod *pod, const struct grant *grant);

void usage_metrics(const struct agent *agent, struct buf *out);

/* Rewrites the contention files that are wrong or about to expire. */
void contention_tell(struct agent *agent);
