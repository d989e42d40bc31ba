#include "core/score_cache.h"

enum { SLOTS_PER_NODE = 64, LEAST_BITS = 8, MOST_BITS = 18 };

void score_cache_reserve(struct score_cache *cache, size_t n_nodes)
{
    int bits = LEAST_BITS;
    while (bits < MOST_BITS && (size_t)1 << bits < n_nodes * SLOTS_PER_NODE)
        bits++;
    if (bits <= cache->bits)
        return;
    free(cache->slots);
    *cache = (struct score_cache){xcalloc((size_t)1 << bits, sizeof *cache->slots), bits};
}

void score_cache_done(struct score_cache *cache)
{
    free(cache->slots);
    *cache = (struct score_cache){0};
}
