#include "core/prepare.h"

#include <assert.h>
#include <inttypes.h>

/* What would be in use on a card if the container's pod started. */
static struct device_amounts sum_with_pod(const struct prepare_request *container, const char *uuid)
{
    struct device_amounts sum = {0};
    for (size_t i = 0; i < container->n_node_pods; i++) {
        const struct pod *pod = container->node_pods[i].pod;
        if (pod == container->pod || container->node_pods[i].has_devices)
            device_amounts_add(&sum, device_allocations_sum(&pod->allocated, uuid, pod->started));
    }
    /* A slot stands for one of kubelet's device IDs, and a claim takes none. */
    for (size_t i = 0; container->claimed && i < container->claimed->count; i++) {
        const struct device_allocation *item = &container->claimed->items[i];
        if (streq(item->uuid, uuid))
            device_amounts_add(&sum, (struct device_amounts){0, item->memory, item->cores});
    }
    return sum;
}

int prepare_check_card(const struct devices *cards, const char *uuid, struct device_amounts sum,
                       struct error *err)
{
    const struct device *card = devices_find(cards, uuid);
    if (!card)
        return error_set(err, "its card %s is not on this node", uuid);
    if (!card->healthy)
        return error_set(err, "its card %s is unhealthy", uuid);

    /* The nominal size, so that pods placed while the driver's reserve was sold can still start. */
    int32_t nominal = card->memory + card->reserved;
    if (sum.memory > nominal || sum.cores > card->cores || sum.slots > card->slots)
        return error_set(err,
                         "its booking would overfill %s: %" PRId64 " of %d MiB, %" PRId64
                         " of %d cores, %" PRId64 " of %d slots",
                         uuid, sum.memory, nominal, sum.cores, card->cores, sum.slots, card->slots);
    return 0;
}

int prepare_check_shares(const struct prepare_request *container, const struct devices *cards,
                         struct error *err)
{
    const struct pod *pod = container->pod;
    assert(pod);
    if (pod->fault)
        return error_set(err, "%s", pod->fault);
    if (!pod->allocated.count)
        return error_set(err, "it has no booking: kerf's scheduler must place a pod that names it "
                              "or that asks for part of a card");
    for (size_t i = 0; i < pod->allocated.count; i++) {
        const char *uuid = pod->allocated.items[i].uuid;
        if (prepare_check_card(cards, uuid, sum_with_pod(container, uuid), err) < 0)
            return -1;
    }
    return 0;
}
