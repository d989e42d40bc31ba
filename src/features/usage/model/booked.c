#include "features/usage/model/booked.h"

#include "core/hooks.h"
#include "vendor/nvidia/public/geometry.h"

enum { MIG_COMPUTE_PARTS = 7, ALL_CORES = 100 };

const char *const booked_kind_names[N_BOOKED_KINDS] = {"share", "slice", "loan", "claim"};

int64_t booked_part(const struct device *card, int64_t mib, int64_t cores)
{
    int64_t size = UNKNOWN_CARD_MEMORY;
    if (card)
        size = max64(card->memory, 1);
    return min64(max64(WHOLE_CARD * mib / size, WHOLE_CARD * cores / ALL_CORES), WHOLE_CARD);
}

/* The most that the containers have at any one time, as in device_allocations_sum(). */
static struct booked of_shares(const struct pod *pod, const struct node *node)
{
    struct booked lasting = {0}, now = {0}, peak = {0};
    int position = -1;
    for (size_t i = 0; i < pod->allocated.count; i++) {
        const struct device_allocation *share = &pod->allocated.items[i];
        if (share->kind == CONTAINER_INIT && pod->init_is_over)
            continue;
        if (share->position != position)
            now = lasting;
        position = share->position;
        const struct device *card = devices_find(node_cards(node), share->uuid);
        now.cards += booked_part(card, share->memory, share->cores);
        now.mib += share->memory;
        peak = (struct booked){max64(peak.cards, now.cards), max64(peak.mib, now.mib)};
        if (share->kind != CONTAINER_INIT)
            lasting = now;
    }
    return peak;
}

/* Where another plugin sells the slices, only their name tells their size. */
static int64_t partition_part(const struct node *node, const char *resource)
{
    int64_t part = 0;
    for_each_device_kind (kind)
        if (kind->part_of_card && !part)
            part = kind->part_of_card(node, resource);
    struct partition_size size = resource_partition_size(resource);
    if (!part && size.compute)
        part = (int64_t)WHOLE_CARD * size.compute / MIG_COMPUTE_PARTS;
    if (!part)
        part = booked_part(NULL, size.memory, 0);
    return min64(part, WHOLE_CARD);
}

struct booked booked_by(const struct pod *pod, const struct node *node)
{
    struct booked booked = {0};
    if (pod->is_claim || pod->is_placeholder)
        return booked;
    if (pod_has_shares(pod) && !pod->allocated.count && node->resources.counted)
        booked = (struct booked){(int64_t)pod->device_ids * WHOLE_CARD,
                                 (int64_t)pod->device_ids * node->resources.counted_memory};
    else if (pod_has_shares(pod))
        booked = of_shares(pod, node);
    for (size_t i = 0; i < pod->scalars.count; i++) {
        const struct scalar_resource *scalar = &pod->scalars.items[i];
        if (!resource_profile(scalar->resource))
            continue;
        int64_t count = min64(scalar->count, (int64_t)MAX_DEVICES * MAX_POSITIONS);
        booked.cards += count * partition_part(node, scalar->resource);
        booked.mib += count * resource_partition_size(scalar->resource).memory;
    }
    /* A pod that was bound by hand can state any amounts. */
    return (struct booked){min64(booked.cards, INT32_MAX), min64(booked.mib, INT32_MAX)};
}

enum booked_kind booked_kind_of(const struct pod *pod)
{
    if (pod->allocated.revocable)
        return BOOKED_LOAN;
    if (pod->rules)
        return BOOKED_CLAIM;
    if (pod_has_shares(pod))
        return BOOKED_SHARE;
    return BOOKED_PARTITION;
}

int64_t booked_since(const struct pod *pod)
{
    /* Kubernetes drops the fraction of a second, so the middle of that second is the best guess. */
    if (pod->bound_at)
        return pod->bound_at * INT64_C(1000) + 500;
    return pod->since + 500;
}

const char *labels_find(const char *labels, const char *key, size_t *ret_length)
{
    size_t key_length = strlen(key);
    for (const char *at = text_or(labels, ""); *at;) {
        size_t length = strcspn(at, ",");
        if (length > key_length && at[key_length] == '=' && !memcmp(at, key, key_length)) {
            *ret_length = length - key_length - 1;
            return at + key_length + 1;
        }
        at += length + (at[length] == ',');
    }
    return NULL;
}

char *booked_labels(const struct pod *pod, const struct strings *keys)
{
    AUTO(buf) out = {0};
    for (size_t i = 0; i < keys->count; i++) {
        size_t length;
        const char *value = labels_find(pod->labels, keys->items[i], &length);
        if (!value || !length)
            continue;
        buf_join(&out, ",", keys->items[i]);
        buf_add(&out, "=", 1);
        buf_add(&out, value, length);
    }
    return xstrdup(buf_text(&out));
}

const char *team_name_of(const struct ledger *ledger, const char *namespace)
{
    for_each_ledger_hook (team_of) {
        const char *team = hooks->team_of(ledger, namespace);
        if (team)
            return team;
    }
    return namespace;
}
