/*
 * Costs of placements that were worked out before. A key is a hash of everything that its cost
 * depends on, so nothing is ever invalidated: a slot is simply taken over by the next key.
 */
#pragma once

#include "base/util.h"

struct memo_slot {
    uint64_t key; /* never 0 once it is in use */
    double cost;
};

/* A zeroed struct is empty, and needs memo_reserve() before use. */
struct memo {
    struct memo_slot *slots;
    int bits;
};

/* Grows to suit this many nodes, up to 8 MiB. Growing forgets everything. */
void memo_reserve(struct memo *memo, size_t n_nodes);
void memo_done(struct memo *memo);

static inline struct memo_slot *memo_slot(const struct memo *memo, uint64_t key)
{
    return &memo->slots[key >> (64 - memo->bits)];
}
