#include "plan/order.h"

#include "plan/topology.h"

static float share(int64_t part, int32_t whole)
{
    return whole ? (float)part / (float)whole : 0;
}

static float card_score(const struct card *card, struct load used, const struct wishes *wishes)
{
    return 10 * (wishes->slot_weight * share(used.slots, card->slots) +
                 wishes->core_weight * share(used.cores, card->cores) +
                 wishes->memory_weight * share(used.memory, card->memory));
}

static bool goes_before(const struct candidate *a, const struct candidate *b, const uint8_t *keys)
{
    if (a->in_pod != b->in_pod)
        return a->in_pod;
    for (; *keys; keys++) {
        if (*keys == KEY_WASTE && a->waste != b->waste)
            return a->waste < b->waste;
        if ((*keys == KEY_BINPACK || *keys == KEY_SPREAD) && a->score != b->score)
            return (a->score > b->score) == (*keys == KEY_BINPACK);
        if ((*keys == KEY_NUMA_HIGH || *keys == KEY_NUMA_LOW) && a->card->numa != b->card->numa)
            return (a->card->numa > b->card->numa) == (*keys == KEY_NUMA_HIGH);
        if (*keys == KEY_INDEX_HIGH)
            return a->card->index > b->card->index;
    }
    return a->card->index < b->card->index;
}

void order_sort(struct candidate *candidates, size_t count, const struct wishes *wishes)
{
    for (size_t i = 0; i < count; i++) {
        struct candidate next = candidates[i];
        next.score = card_score(next.card, next.after, wishes);
        size_t at = i;
        for (; at > 0 && goes_before(&next, &candidates[at - 1], wishes->keys); at--)
            candidates[at] = candidates[at - 1];
        candidates[at] = next;
    }
}

void order_prefer_linked(struct candidate *ranked, size_t count, size_t needed,
                         const struct offer *offer, const struct wishes *wishes)
{
    const struct card *cards[MAX_CARDS] = {0};
    for (size_t i = 0; i < count; i++)
        cards[i] = ranked[i].card;
    uint64_t chosen = topology_choose(offer, cards, count, needed, wishes->one_numa_node);
    for (size_t i = 0, front = 0; i < count; i++) {
        if (chosen >> i & 1) {
            struct candidate next = ranked[i];
            memmove(ranked + front + 1, ranked + front, (i - front) * sizeof next);
            ranked[front++] = next;
        }
    }
}

size_t order_keep_numa(struct candidate *ranked, size_t count, int32_t needed)
{
    bool keep[MAX_CARDS];
    for (size_t i = 0; i < count; i++) {
        int32_t alike = 0;
        for (size_t j = 0; j < count; j++)
            alike += ranked[j].card->numa == ranked[i].card->numa;
        keep[i] = alike >= needed;
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (keep[i])
            ranked[kept++] = ranked[i];
    return kept;
}
