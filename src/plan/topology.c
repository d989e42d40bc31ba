#include "plan/topology.h"

/* Enough to try every set of 16 cards. On a larger node, a greedy choice is the floor. */
enum { SET_STEPS = 70000 };

struct sets {
    const struct offer *offer;
    const struct card *const *cards;
    size_t count;
    bool one_numa_node;
    int steps_left;
    int64_t best_score;
    uint64_t best;
};

static uint64_t bit(size_t i)
{
    return UINT64_C(1) << i;
}

static int64_t links_to(const struct sets *sets, size_t card, uint64_t set)
{
    int64_t sum = 0;
    for (set &= ~bit(card); set; set &= set - 1)
        sum += offer_link(sets->offer, sets->cards[card], sets->cards[__builtin_ctzll(set)]);
    return sum;
}

static bool may_join(const struct sets *sets, size_t card, uint64_t set)
{
    return !(set & bit(card)) &&
           (!set || !sets->one_numa_node ||
            sets->cards[card]->numa == sets->cards[__builtin_ctzll(set)]->numa);
}

static void consider(struct sets *sets, uint64_t set, int64_t score)
{
    if (!sets->best || score > sets->best_score) {
        sets->best = set;
        sets->best_score = score;
    }
}

static void try_all(struct sets *sets, size_t from, size_t needed, uint64_t set, int64_t score)
{
    if (!needed)
        consider(sets, set, score);
    for (size_t i = from; needed && i + needed <= sets->count && sets->steps_left-- > 0; i++)
        if (may_join(sets, i, set))
            try_all(sets, i + 1, needed - 1, set | bit(i), score + links_to(sets, i, set));
}

static void grow_from(struct sets *sets, size_t first, size_t needed)
{
    uint64_t set = bit(first);
    int64_t score = 0;
    while (--needed) {
        int64_t most = -1;
        size_t next = 0;
        for (size_t i = 0; i < sets->count; i++) {
            int64_t links = may_join(sets, i, set) ? links_to(sets, i, set) : -1;
            if (links > most) {
                most = links;
                next = i;
            }
        }
        if (most < 0)
            return;
        set |= bit(next);
        score += most;
    }
    consider(sets, set, score);
}

uint64_t topology_choose(const struct offer *offer, const struct card *const *cards, size_t count,
                         size_t needed, bool one_numa_node)
{
    struct sets sets = {offer, cards, count, one_numa_node, SET_STEPS, 0, 0};
    if (needed == 1) {
        for (size_t i = 0; i < count; i++)
            consider(&sets, bit(i), -links_to(&sets, i, UINT64_MAX >> (64 - count)));
        return sets.best;
    }
    try_all(&sets, 0, needed, 0, 0);
    for (size_t i = 0; sets.steps_left <= 0 && i < count; i++)
        grow_from(&sets, i, needed);
    return sets.best;
}
