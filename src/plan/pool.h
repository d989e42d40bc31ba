/* Which nodes should get cards from the pool, so that waiting pods fit. */
#pragma once

#include "plan/attach.h"

enum { MAX_POOL_MODELS = 16 };

/* A zeroed struct is empty. */
struct pool {
    struct pool_model {
        char *model, *owner;
        int64_t memory, most;
    } models[MAX_POOL_MODELS]; /* least memory first */
    size_t count;
};

/* Takes "MODEL,MIB,MOST". */
int pool_add(struct pool *pool, const char *text, struct error *err);
void pool_done(struct pool *pool);

/* One node, and what the plan wants for it. */
struct pool_share {
    const struct berth *berth;
    const struct journal *journal; /* the latest, even if it is still being written */
    const struct recall *recall;

    int64_t sizes[MAX_POOL_MODELS]; /* cards of the pool that it is to have, or 0 if no pod cares */
    struct strings pods;            /* the UIDs of those that wait for them; the caller frees it */
};

struct pool_round {
    const struct pool *pool;
    struct ledger *ledger;
    const struct settings *settings;
    struct pool_share *shares;
    size_t n_shares;
    int64_t now, ticks; /* by the wall clock, and by the ledger's */
};

/*
 * Gives each pod, in order, room on cards that are already on their way, or else the fewest and
 * smallest new cards with which it fits. Sets the places of those that it serves to NULL.
 */
void pool_plan(const struct pool_round *round, struct entry **waiting, size_t count);
