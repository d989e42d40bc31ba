/* The ledger's nodes, and the sums that follow from their allocations. */
#include <assert.h>

#include "base/hash.h"
#include "core/ledger_internal.h"
#include "core/names.h"
#include "core/reservation.h"

struct node *ledger_node(const struct ledger *ledger, const char *name)
{
    struct node *node;
    HASH_FIND_STR(ledger->nodes, name, node);
    return node;
}

struct node *ledger_need_node(struct ledger *ledger, const char *name)
{
    struct node *node = ledger_node(ledger, name);
    if (!node) {
        node = NEW(node);
        node->name = xstrdup(name);
        node->agent_until = FOREVER;
        node->number = ledger->nodes_made++;
        HASH_ADD_KEYPTR(hh, ledger->nodes, node->name, strlen(name), node);
    }
    return node;
}

static void drop_if_unused(struct ledger *ledger, struct node *node)
{
    if (node->exists || node->allocations || node->agent_until != FOREVER)
        return;
    HASH_DEL(ledger->nodes, node);
    node_resources_done(&node->resources);
    rejections_done(&node->rejections);
    evictable_done(&node->evictable);
    free(node->idle.records);
    free(node->name);
    free(node->uid);
    free(node->selectable);
    free(node->stored_reservation);
    free(node);
}

void ledger_adopt_resources(struct ledger *ledger, struct node *node)
{
    const struct node_resources *resources = &node->resources;
    const struct devices *cards = node_cards(node);
    size_t n_models = ledger->workload.models.count;
    uint64_t fingerprint = HASH_ALL(
        hash_text(0, resources->product), resources->managed, resources->counted,
        resources->is_replicated, resources->has_devices_on_demand, resources->device_ids,
        resources->counted_memory, resources->cpu_memory.cpu, resources->cpu_memory.memory);
    for (size_t i = 0; i < cards->count; i++) {
        struct device *card = &cards->items[i];
        card->model = workload_profile_model(&ledger->workload, card);
        fingerprint = hash_text(hash_text(fingerprint, card->type), card->mode);
        fingerprint = hash_bytes(fingerprint, &card->index, DEVICE_FACTS_SIZE);
    }
    if (resources->links)
        fingerprint = hash_bytes(fingerprint, resources->links,
                                 cards->count * cards->count * sizeof *resources->links);
    node->resources_fingerprint = fingerprint;
    if (ledger->workload.models.count == n_models)
        return;
    for (struct pod_info *info = ledger->unbound; info; info = info->next)
        constraints_note_models(info->pod->constraints, &ledger->workload.models);
}

static void update_fingerprint(struct node *node)
{
    const struct devices *cards = node_cards(node);
    node->fingerprint = HASH_ALL(node->resources_fingerprint, node->device_ids_used,
                                 node->cpu_memory_used.cpu, node->cpu_memory_used.memory);
    node->kubelet_may_reject = node->resources.caps.count || node->rejections.count;
    node->most_free = node->resources.counted; /* a request for a whole card names no MiB */
    for (size_t i = 0; i < cards->count; i++) {
        const struct device *card = &cards->items[i];
        node->fingerprint = HASH_ALL(node->fingerprint, card->used.slots, card->used.memory,
                                     card->used.cores, card->n_revocable);
        int64_t room = device_free_memory(card, card->used);
        if (room == card->memory) /* an empty card can be asked for by its nominal size */
            room += card->reserved;
        node->most_free = max64(node->most_free, room);
    }
}

/* Adds an allocation to what is used of a device, or with a `sign` of -1 takes it off. */
static void count_on_device(struct device *device, const struct allocation *allocation,
                            struct device_amounts amounts, int sign)
{
    device->used.slots += sign * amounts.slots;
    device->used.memory += sign * amounts.memory;
    device->used.cores += sign * amounts.cores;
    if (allocation_devices(allocation)->revocable)
        device->n_revocable += sign * (int32_t)amounts.slots;
}

/* Adds a pod to the sums that are kept by node, or with a `sign` of -1 takes it off. */
static void count_on_node(struct node *node, const struct pod *pod, int sign)
{
    node->n_placeholders += sign * pod->is_placeholder;
    node->device_ids_used += sign * (int64_t)pod->device_ids;
    node->scalars_used += sign * (int64_t)pod->scalars.count;
    node->cpu_memory_used.cpu += sign * pod->cpu_memory.cpu;
    node->cpu_memory_used.memory += sign * pod->cpu_memory.memory;
    virtual_amounts_add(&node->virtual_used, pod->virtual_amounts, sign);
}

/* Returns true if less of the device is used than before. */
static bool recount_device(struct node *node, const struct devices *devices, size_t index)
{
    struct device *device = &devices->items[index];
    bool is_card = devices == node_cards(node);
    struct device_amounts was = device->used, *now = &device->used;
    *now = (struct device_amounts){0};
    device->n_revocable = 0;
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        struct device_amounts amounts = allocation_amounts(each, device->uuid);
        if (!amounts.slots)
            continue;
        if (!each->is_removed)
            count_on_device(device, each, amounts, 1);
        if (is_card && each->info->pod->node)
            evictable_add(&node->evictable, each->info, index, amounts);
    }
    return now->slots < was.slots || now->memory < was.memory || now->cores < was.cores;
}

/* Returns true if the node has more room than before, or its agent has become ready. */
static bool recount_node(struct node *node)
{
    int64_t device_ids_before = node->device_ids_used, scalars_before = node->scalars_used;
    struct virtual_amounts virtual_before = node->virtual_used;
    bool was_unready = node->agent_unready, has_agent = false, has_ready_agent = false;
    int32_t placeholders_before = node->n_placeholders;
    node->device_ids_used = node->scalars_used = node->n_placeholders = 0;
    node->keeps_cpu_memory = false;
    node->cpu_memory_used = (struct cpu_memory){0};
    node->virtual_used = (struct virtual_amounts){0};
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        const struct pod *pod = each->info->pod;
        if (!each->is_removed)
            count_on_node(node, pod, 1);
        node->keeps_cpu_memory |=
            pod->is_placeholder || each->info->victims.count || pod_awaits_group(each->info);
        has_agent |= pod->is_agent;
        has_ready_agent |= pod->is_agent && pod->ready;
    }
    node->agent_unready = has_agent && !has_ready_agent;

    bool has_more_room =
        node->device_ids_used < device_ids_before || node->scalars_used < scalars_before ||
        node->n_placeholders < placeholders_before || (was_unready && !node->agent_unready);
    for (size_t i = 0; i < node->resources.caps.count; i++) {
        int which = node->resources.caps.items[i].which;
        has_more_room |= node->virtual_used.amount[which] < virtual_before.amount[which];
    }
    return has_more_room;
}

void ledger_recount(struct ledger *ledger, struct node *node)
{
    bool has_more_room = recount_node(node);
    evictable_reset(&node->evictable, node->allocations);
    node->evictable.counted_at = ++ledger->recounts;
    for (size_t s = 0; s < node->resources.n_sets; s++) {
        const struct devices *devices = &node->resources.sets[s].devices;
        for (size_t i = 0; i < devices->count; i++)
            has_more_room |= recount_device(node, devices, i);
    }
    if (has_more_room)
        ledger_note_gain(ledger, &node->generation);
    update_fingerprint(node);
    drop_if_unused(ledger, node);
}

void allocation_set_removed(struct ledger *ledger, struct allocation *allocation, bool is_removed)
{
    assert(ledger->n_snapshots && allocation->is_removed != is_removed);
    struct node *node = allocation->node;
    int sign = is_removed ? -1 : 1;
    allocation->is_removed = is_removed;
    node->evictable.n_removed -= sign;
    for (size_t s = 0; s < node->resources.n_sets; s++) {
        const struct devices *devices = &node->resources.sets[s].devices;
        for (size_t i = 0; i < devices->count; i++) {
            struct device *device = &devices->items[i];
            struct device_amounts amounts = allocation_amounts(allocation, device->uuid);
            count_on_device(device, allocation, amounts, sign);
            device->n_vacated = (int16_t)(device->n_vacated - sign * amounts.slots);
        }
    }
    count_on_node(node, allocation->info->pod, sign);
    update_fingerprint(node);
    ledger_update_shares(ledger, allocation->info);
}

static bool is_same_size(const struct node_resources *a, const struct node_resources *b)
{
    return resources_cards(a)->count == resources_cards(b)->count &&
           a->cpu_memory.cpu == b->cpu_memory.cpu && a->cpu_memory.memory == b->cpu_memory.memory;
}

void ledger_put_node(struct ledger *ledger, const char *name, struct node_resources *resources)
{
    struct node *node = ledger_need_node(ledger, name);
    AUTO(node_resources) fresh = {0};
    if (resources) {
        fresh = *resources;
        *resources = (struct node_resources){0};
    }
    node->exists = resources;
    if (!node->exists)
        ledger_unreserve(ledger, node->reservation);
    if (!node_resources_equal(&fresh, &node->resources)) {
        struct node_resources old = node->resources;
        node->resources = fresh;
        fresh = old;
        ledger->workload.forecast.eligible_is_counted &= is_same_size(&old, &node->resources);
        ledger_adopt_resources(ledger, node);
        ledger_note_gain(ledger, &node->generation);
        ledger->resource_changes++;
        for (const struct allocation *each = node->allocations; each; each = each->next)
            ledger_update_shares(ledger, each->info);
        ledger_recount(ledger, node);
    } else {
        drop_if_unused(ledger, node);
    }
}

void ledger_note_rejections(struct ledger *ledger, struct node *node)
{
    ledger_note_gain(ledger, &node->generation);
    update_fingerprint(node);
}

int ledger_put_rejections(struct ledger *ledger, struct node *node, const char *text, int64_t now,
                          int64_t wall_offset, struct error *err)
{
    if (!text && !node->rejections.count)
        return 0;
    rejections_done(&node->rejections);
    int result = rejections_decode(&node->rejections, text, now, wall_offset, err);
    ledger_note_rejections(ledger, node);
    return result < 0 ? error_wrap(err, NODE_REJECTIONS) : 0;
}

void ledger_put_lease(struct ledger *ledger, const char *name, int64_t until, int64_t now)
{
    struct node *node = ledger_need_node(ledger, name);
    if (node->agent_until <= now && until > now)
        ledger_note_gain(ledger, &node->generation);
    node->agent_until = until;
    drop_if_unused(ledger, node);
}
