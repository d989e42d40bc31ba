/* HAMi's `topology-aware`: choosing cards by how well they are linked. */
#pragma once

#include "model/offer.h"

/*
 * Of `count` of the offer's cards, the `needed` to take, as bits: the set with the best links
 * within it, or for one card, the one that the others will miss least. The first wins a tie.
 */
uint64_t topology_choose(const struct offer *offer, const struct card *const *cards, size_t count,
                         size_t needed, bool one_numa_node);
