#include "core/device_allocation.h"

void device_allocations_add(struct device_allocations *list, struct device_allocation item)
{
    item.uuid = xstrdup(item.uuid);
    *APPEND(list->items, list->count) = item;
}

void device_allocations_add_all(struct device_allocations *list,
                                const struct device_allocations *more)
{
    for (size_t i = 0; i < more->count; i++)
        device_allocations_add(list, more->items[i]);
}

void device_allocations_done(struct device_allocations *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].uuid);
    free(list->items);
    *list = (struct device_allocations){0};
}

struct device_amounts device_allocations_sum(const struct device_allocations *list,
                                             const char *uuid, bool after_init)
{
    struct device_amounts running = {0}, now = {0}, peak = {0};
    for (size_t i = 0; i < list->count; i++) {
        const struct device_allocation *item = &list->items[i];
        if (i == 0 || item->position != item[-1].position)
            now = running;
        if ((uuid && !streq(item->uuid, uuid)) || (after_init && item->kind == CONTAINER_INIT))
            continue;
        device_amounts_add(&now, device_allocation_amounts(item));
        if (item->kind != CONTAINER_INIT)
            running = now;
        peak = (struct device_amounts){max64(peak.slots, now.slots), max64(peak.memory, now.memory),
                                       max64(peak.cores, now.cores)};
    }
    return peak;
}

bool device_allocations_match(struct device_allocations *list, const struct request *requests,
                              size_t n_requests)
{
    size_t i = 0;
    for (size_t r = 0; r < n_requests; r++) {
        size_t first = i, wanted = (size_t)requests[r].count;
        while (r + 1 < n_requests && requests[r + 1].position == requests[r].position)
            wanted += (size_t)requests[++r].count; /* a container can ask for several resources */
        while (i < list->count && list->items[i].position == list->items[first].position)
            i++;
        if (i - first != wanted)
            return false;
    }
    if (i != list->count)
        return false;
    struct device_allocation *item = list->items;
    for (size_t r = 0; r < n_requests; r++) {
        for (int n = 0; n < requests[r].count; n++, item++) {
            item->position = requests[r].position;
            item->kind = requests[r].kind;
        }
    }
    return true;
}
