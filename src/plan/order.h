/* The order in which a container tries the cards that can take it. */
#pragma once

#include "model/offer.h"
#include "model/wishes.h"

struct candidate {
    const struct card *card;
    struct load before, after;
    double waste; /* of the node, if this card is taken */
    float score;  /* HAMi's; set by order_sort() */
    bool in_pod;  /* an init container costs least on a card that its pod holds anyway */
};

/* Best first, by the keys of the pod's card policy. */
void order_sort(struct candidate *candidates, size_t count, const struct wishes *wishes);

/* Keeps the cards whose NUMA node has `needed` of them, and yields their number. */
size_t order_keep_numa(struct candidate *ranked, size_t count, int32_t needed);

/* Moves the best linked cards to the front. The others stay, for when a later container fails. */
void order_prefer_linked(struct candidate *ranked, size_t count, size_t needed,
                         const struct offer *offer, const struct wishes *wishes);
