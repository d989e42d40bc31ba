/*
 * Costs of placements that were worked out before. A key is a hash of everything that its cost
 * depends on, so nothing is ever invalidated: a slot is simply taken over by the next key.
 * Preemption and the queue note their failed searches here too, under keys of their own.
 */
#pragma once

#include "base/util.h"

struct score_cache_slot {
    uint64_t key; /* never 0 once it is in use */
    double cost;
};

/* A zeroed struct is empty, and needs score_cache_reserve() before use. */
struct score_cache {
    struct score_cache_slot *slots;
    int bits;
};

/* Grows to suit this many nodes, up to 4 MiB. Growing forgets everything. */
void score_cache_reserve(struct score_cache *cache, size_t n_nodes);
void score_cache_done(struct score_cache *cache);

static inline struct score_cache_slot *score_cache_slot(const struct score_cache *cache,
                                                        uint64_t key)
{
    return &cache->slots[key >> (64 - cache->bits)];
}
