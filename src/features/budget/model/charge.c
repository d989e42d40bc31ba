#include "features/budget/model/charge.h"

#include "vendor/nvidia/public/geometry.h"

enum { MIG_COMPUTE_PARTS = 7, ALL_CORES = 100 };

uint32_t charge_units(const struct charge *charge)
{
    uint32_t units = 0;
    for (int unit = 0; unit < MAX_UNITS; unit++)
        units |= (uint32_t)(charge->of[unit] != 0) << unit;
    return units;
}

static void forget_nodes(struct tariff *tariff)
{
    for (size_t i = 0; i < tariff->n_parts; i++)
        free(tariff->parts[i].resource);
    free(MOVE(tariff->parts));
    free(MOVE(tariff->sizes));
    tariff->n_parts = tariff->n_sizes = 0;
}

void tariff_done(struct tariff *tariff)
{
    forget_nodes(tariff);
    strings_done(&tariff->partitions);
}

static void add_size(struct tariff *tariff, struct card_size size)
{
    for (size_t i = 0; i < tariff->n_sizes; i++) {
        if (tariff->sizes[i].memory == size.memory) {
            tariff->sizes[i].reserved = (int32_t)max64(tariff->sizes[i].reserved, size.reserved);
            return;
        }
    }
    struct card_size *at = APPEND(tariff->sizes, tariff->n_sizes);
    for (; at > tariff->sizes && at[-1].memory > size.memory; at--)
        *at = at[-1];
    *at = size;
}

static struct card_size size_of(const struct device *card)
{
    return (struct card_size){card->memory, card->reserved};
}

static void read_nodes(struct tariff *tariff, const struct ledger *ledger)
{
    if (tariff->n_sizes && tariff->read_at == ledger->resource_changes)
        return;
    forget_nodes(tariff);
    tariff->read_at = ledger->resource_changes;
    for (const struct node *node = ledger->nodes; node; node = node->hh.next) {
        if (node->resources.counted)
            add_size(tariff, (struct card_size){node->resources.counted_memory, 0});
        for (size_t i = 0; i < node_cards(node)->count; i++)
            add_size(tariff, size_of(&node_cards(node)->items[i]));
    }
    if (!tariff->n_sizes)
        add_size(tariff, (struct card_size){UNKNOWN_CARD_MEMORY, 0});
}

const struct card_size *tariff_sizes(struct tariff *tariff, const struct ledger *ledger,
                                     size_t *ret_count)
{
    read_nodes(tariff, ledger);
    *ret_count = tariff->n_sizes;
    return tariff->sizes;
}

bool pod_is_charged(const struct pod *pod)
{
    for (size_t i = 0; i < pod->scalars.count; i++)
        if (resource_profile(pod->scalars.items[i].resource))
            return true;
    return pod_has_shares(pod);
}

/* The most that a pod's containers have at any one time, as in device_allocations_sum(). */
struct running_charge {
    int64_t lasting[FIRST_PARTITION_UNIT], now[FIRST_PARTITION_UNIT];
    int position; /* of the last container, plus 1 */
    struct charge peak;
};

static void add_shares(struct running_charge *sum, struct device_allocation share, int64_t count,
                       struct card_size card)
{
    int64_t part = max64((int64_t)WHOLE_CARD * share.memory / max64(card.memory, 1),
                         (int64_t)WHOLE_CARD * share.cores / ALL_CORES);
    int64_t each[FIRST_PARTITION_UNIT] = {[UNIT_NOMINAL] = share.memory,
                                          [UNIT_MEMORY] = share.memory,
                                          [UNIT_CORES] = share.cores,
                                          [UNIT_CARDS] = min64(part, WHOLE_CARD)};
    if (share.memory == card.memory)
        each[UNIT_NOMINAL] += card.reserved;
    if (sum->position != share.position + 1)
        memcpy(sum->now, sum->lasting, sizeof sum->now);
    sum->position = share.position + 1;
    for (int unit = 0; unit < FIRST_PARTITION_UNIT; unit++) {
        sum->now[unit] += count * each[unit];
        sum->peak.of[unit] = max64(sum->peak.of[unit], sum->now[unit]);
    }
    if (share.kind != CONTAINER_INIT)
        memcpy(sum->lasting, sum->now, sizeof sum->now);
}

static struct charge charge_of_requests(const struct pod *pod, struct card_size size)
{
    struct running_charge sum = {0};
    const struct device card = {.memory = size.memory, .reserved = size.reserved};
    for (size_t i = 0; pod_has_shares(pod) && i < pod->n_requests; i++) {
        const struct request *request = &pod->requests[i];
        struct device_allocation share = {NULL, device_request_memory(&card, request),
                                          request->cores, request->position, request->kind};
        add_shares(&sum, share, request->count, size);
    }
    return sum.peak;
}

/* Until the Node shows the card, a share is taken to have a card of its own size. */
static struct charge charge_of_shares(const struct allocation *allocation)
{
    const struct pod *pod = allocation->info->pod;
    const struct device_allocations *shares = allocation_devices(allocation);
    struct running_charge sum = {0};
    for (size_t i = 0; pod_has_shares(pod) && i < shares->count; i++) {
        const struct device_allocation *share = &shares->items[i];
        const struct device *card = devices_find(node_cards(allocation->node), share->uuid);
        struct card_size size = {share->memory, 0};
        if (card)
            size = size_of(card);
        if (!(share->kind == CONTAINER_INIT && pod->node && pod->init_is_over))
            add_shares(&sum, *share, 1, size);
    }
    return sum.peak;
}

/* The other plugin gives whole cards, whatever else the pod asks for. */
static struct charge charge_of_counted(const struct pod *pod, int32_t memory)
{
    struct running_charge sum = {0};
    int32_t cores = 0;
    for (size_t i = 0; i < pod->n_requests; i++)
        cores = (int32_t)max64(cores, pod->requests[i].cores);
    add_shares(&sum, (struct device_allocation){.memory = memory, .cores = cores}, pod->device_ids,
               (struct card_size){memory, 0});
    return sum.peak;
}

static int64_t part_on(const struct node *node, const char *resource)
{
    int64_t part = 0;
    for_each_device_kind (kind)
        if (kind->part_of_card && !part)
            part = kind->part_of_card(node, resource);
    return part;
}

static int64_t largest_part(struct tariff *tariff, const struct ledger *ledger,
                            const char *resource)
{
    read_nodes(tariff, ledger);
    for (size_t i = 0; i < tariff->n_parts; i++)
        if (streq(tariff->parts[i].resource, resource))
            return tariff->parts[i].part;
    int64_t part = 0;
    for (const struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->resources.has_devices_on_demand)
            part = max64(part, part_on(node, resource));
    if (part) /* names that no card knows are as many as users care to make up */
        *APPEND(tariff->parts, tariff->n_parts) = (struct known_part){xstrdup(resource), part};
    return part;
}

/* `part` is 0 if the slices' card is not known, as where another plugin sells them. */
static void add_partitions(struct charge *charge, const struct tariff *tariff,
                           const struct scalar_resource *scalar, int64_t part)
{
    struct partition_size size = resource_partition_size(scalar->resource);
    if (!part && size.compute)
        part = (int64_t)WHOLE_CARD * size.compute / MIG_COMPUTE_PARTS;
    else if (!part)
        part = (int64_t)WHOLE_CARD * size.memory / UNKNOWN_CARD_MEMORY;
    part = min64(part, WHOLE_CARD);
    charge->of[UNIT_NOMINAL] += scalar->count * size.gigabytes * 1024;
    charge->of[UNIT_MEMORY] += scalar->count * size.memory;
    charge->of[UNIT_CARDS] += scalar->count * part;
    if (size.compute) /* an MPS slice has no compute of its own */
        charge->of[UNIT_CORES] += scalar->count * (part * ALL_CORES / WHOLE_CARD);
    for (size_t i = 0; i < tariff->partitions.count; i++)
        if (streq(tariff->partitions.items[i], scalar->resource))
            charge->of[FIRST_PARTITION_UNIT + i] += scalar->count;
}

struct charge charge_of_allocation(const struct tariff *tariff, const struct allocation *allocation)
{
    const struct pod *pod = allocation->info->pod;
    const struct node *node = allocation->node;
    struct charge charge = charge_of_shares(allocation);
    if (pod_has_shares(pod) && !allocation_devices(allocation)->count && node->resources.counted)
        charge = charge_of_counted(pod, node->resources.counted_memory);
    for (size_t i = 0; i < pod->scalars.count; i++) {
        const struct scalar_resource *scalar = &pod->scalars.items[i];
        if (resource_profile(scalar->resource))
            add_partitions(&charge, tariff, scalar, part_on(node, scalar->resource));
    }
    return charge;
}

struct charge charge_of_pod(struct tariff *tariff, const struct ledger *ledger,
                            const struct pod *pod, struct card_size size)
{
    struct charge charge = charge_of_requests(pod, size);
    for (size_t i = 0; i < pod->scalars.count; i++) {
        const struct scalar_resource *scalar = &pod->scalars.items[i];
        if (resource_profile(scalar->resource))
            add_partitions(&charge, tariff, scalar, largest_part(tariff, ledger, scalar->resource));
    }
    return charge;
}

static void add_cards(struct running_charge *sum, int64_t count, struct card_size size)
{
    add_shares(sum, (struct device_allocation){.memory = size.memory, .cores = ALL_CORES}, count,
               size);
}

struct charge charge_of_node(const struct node *node)
{
    const struct node_resources *resources = &node->resources;
    struct running_charge sum = {0};
    if (resources->counted)
        add_cards(&sum, resources->device_ids, (struct card_size){resources->counted_memory, 0});
    for (size_t i = 0; i < node_cards(node)->count; i++)
        add_cards(&sum, 1, size_of(&node_cards(node)->items[i]));
    for (size_t i = 0; i < resources->parent_cards.count; i++)
        if (!devices_find(node_cards(node), resources->parent_cards.items[i].uuid))
            add_cards(&sum, 1, size_of(&resources->parent_cards.items[i]));
    return sum.peak;
}
