#include "core/evictable.h"

#include "core/ledger.h"

void evictable_reset(struct evictable *evictable, const struct allocation *allocations)
{
    free(evictable->holdings);
    *evictable = (struct evictable){.least_importance = INT64_MAX};
    for (const struct allocation *each = allocations; each; each = each->next) {
        const struct pod *pod = each->info->pod;
        evictable->n_removed += each->is_removed;
        evictable->has_assumed |= !pod->node;
        if (!pod->node || !(pod->allocated.count || pod->device_ids))
            continue;
        evictable->n_pods++;
        evictable->has_leaving |= pod_goes_anyway(each->info);
        evictable->most_devices =
            (int32_t)max64(evictable->most_devices, (int64_t)pod->allocated.count);
        evictable->least_importance = min64(evictable->least_importance,
                                            importance_of(pod->priority, pod->allocated.revocable));
    }
}

void holdings_insert(struct card_holding *holdings, size_t count, struct card_holding added)
{
    struct card_holding *at = &holdings[count];
    for (; at > holdings && at[-1].card == added.card && at[-1].importance > added.importance; at--)
        *at = at[-1];
    *at = added;
}

void evictable_add(struct evictable *evictable, const struct pod_info *info, size_t card,
                   struct device_amounts amounts)
{
    const struct pod *pod = info->pod;
    struct card_holding added = {.info = info,
                                 .importance =
                                     importance_of(pod->priority, pod->allocated.revocable),
                                 .priority = pod->priority,
                                 .memory = (int32_t)min64(amounts.memory, INT32_MAX),
                                 .cores = (int32_t)min64(amounts.cores, INT32_MAX),
                                 .slots = (int16_t)min64(amounts.slots, INT16_MAX),
                                 .card = (uint8_t)card,
                                 .revocable = pod->allocated.revocable,
                                 .goes_anyway = pod_goes_anyway(info)};
    if (added.goes_anyway)
        added.importance = GOES_ANYWAY;
    APPEND(evictable->holdings, evictable->n_holdings);
    holdings_insert(evictable->holdings, evictable->n_holdings - 1, added);
}

void evictable_done(struct evictable *evictable)
{
    free(evictable->holdings);
    *evictable = (struct evictable){0};
}
