/*
 * What evicting could free on a node, in one block that the ledger keeps up to date. Preemption
 * rules most nodes out by it, and so need not visit their pods, which lie all over the heap.
 */
#pragma once

#include "base/util.h"

struct allocation;
struct device_amounts;
struct pod_info;

/* The importance of a pod that goes whatever is decided. */
#define GOES_ANYWAY INT64_MIN

enum { HOPELESS_SLOTS = 4 };

/* What one bound pod has of one card. */
struct card_holding {
    const struct pod_info *info;
    int64_t importance; /* GOES_ANYWAY if it does */
    int32_t priority, memory, cores;
    int16_t slots;
    uint8_t card; /* its place among the node's cards */
    bool revocable : 1, goes_anyway : 1;
};

/* A zeroed struct is empty. Allocations that a snapshot has removed are still in it. */
struct evictable {
    struct card_holding *holdings; /* by card, and then the least important first */
    size_t n_holdings;
    int64_t least_importance; /* of the bound pods that have devices, if `n_pods` is not 0 */
    int32_t n_pods;
    int32_t most_devices; /* that one of them has */
    int32_t n_removed;    /* allocations that open snapshots have removed */
    bool has_leaving;     /* one of those pods goes anyway */
    bool has_assumed;
    uint64_t counted_at; /* the ledger's `recounts` when this was made */

    /* Keys of requests that no eviction here helps, by `key % HOPELESS_SLOTS`. */
    uint64_t hopeless[HOPELESS_SLOTS];
};

/* A revocable allocation counts for less than any priority. */
static inline int64_t importance_of(int32_t priority, bool revocable)
{
    if (revocable)
        return priority - (INT64_C(1) << 32);
    return priority;
}

/* Adds a holding of the last card so far, or of a later one. `holdings` must have room for it. */
void holdings_insert(struct card_holding *holdings, size_t count, struct card_holding added);

/* Starts over with a node's allocations. Their holdings are then added, card after card. */
void evictable_reset(struct evictable *evictable, const struct allocation *allocations);
void evictable_add(struct evictable *evictable, const struct pod_info *info, size_t card,
                   struct device_amounts amounts);
void evictable_done(struct evictable *evictable);
