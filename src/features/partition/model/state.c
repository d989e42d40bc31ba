#include "features/partition/model/state.h"

#include <assert.h>

#include "base/hash.h"
#include "features/partition/model/counts.h"
#include "features/partition/model/names.h"
#include "sched/fit.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/nodes.h"

static void partition_state_done(void *arg)
{
    struct partition_state *partitioning = arg;
    geometries_done(&partitioning->geometries);
    geometries_done(&partitioning->plan);
    strings_done(&partitioning->spec_keys);
    strings_done(&partitioning->cordoned);
    json_decref(partitioning->counts);
    json_decref(partitioning->own_counts);
    card_modes_done(&partitioning->modes);
    free(partitioning->modes_asked);
}

static uint64_t fingerprint_of(const void *arg)
{
    const struct partition_state *partitioning = arg;
    return partitioning->fingerprint;
}

static const struct state_type partition_state_type = {
    .size = sizeof(struct partition_state),
    .done = partition_state_done,
    .fingerprint = fingerprint_of,
};

struct partition_state *node_partitions(const struct node *node)
{
    return states_find(&node->resources.states, &partition_state_type);
}

static const struct state_type auto_cards_mark = {0};

static void node_put(struct ledger *ledger, struct node *node)
{
    if (node_has_auto_cards(node))
        states_need(&ledger->states, &auto_cards_mark);
}

bool ledger_may_have_auto_cards(const struct ledger *ledger)
{
    return states_find(&ledger->states, &auto_cards_mark);
}

const struct geometry *node_any_geometry(const struct node *node, size_t index)
{
    const struct partition_state *partitioning = node_partitions(node);
    if (!partitioning)
        return NULL;
    const struct geometries *lists[] = {&partitioning->geometries, &partitioning->modes.as_mig,
                                        &partitioning->modes.as_mps};
    for (size_t i = 0; i < LENGTH(lists); index -= lists[i++]->count)
        if (index < lists[i]->count)
            return &lists[i]->items[index];
    return NULL;
}

bool card_is_allocated(const struct node *node, const char *uuid)
{
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        const struct device_allocations *devices = allocation_devices(each);
        for (size_t i = 0; i < devices->count; i++) {
            const char *id = devices->items[i].uuid;
            if (text_starts(id, uuid) && (!id[strlen(uuid)] || id[strlen(uuid)] == '-'))
                return true;
        }
    }
    return false;
}

bool geometry_is_wanted(const struct geometry *card, const struct constraints *constraints)
{
    return card_wanted(text_or(card->type, ""), card->uuid, constraints) == CARD_FITS;
}

bool card_needs_first_plan(const struct partition_state *partitioning, const struct geometry *card)
{
    return card->healthy && card->n_profiles && !geometries_find(&partitioning->plan, card->uuid);
}

bool partition_is_busy(const struct node *node, const struct geometry *geometry,
                       const struct partition *partition)
{
    if (partition->used || !node->allocations)
        return partition->used;
    AUTO_FREE char *id = partition_id(geometry, partition);
    for (const struct allocation *each = node->allocations; each; each = each->next)
        if (allocation_amounts(each, id).slots)
            return true;
    return false;
}

bool partition_from_id(const struct geometry *card, const char *id, struct named_partition *ret)
{
    if (!text_starts(id, card->uuid) || id[strlen(card->uuid)] != '-')
        return false;
    const char *name = id + strlen(card->uuid) + 1, *dash = strrchr(name, '-');
    int64_t start;
    if (!dash || (size_t)(dash - name) >= sizeof ret->profile ||
        !text_to_int(dash + 1, 0, MAX_PARTITIONS - 1, &start))
        return false;
    *ret = (struct named_partition){.start = (int32_t)start};
    memcpy(ret->profile, name, (size_t)(dash - name));
    if (card->mps)
        return mps_memory(ret->profile) > 0;
    const struct mig_profile *profile = geometry_profile(card, ret->profile);
    return profile && start < MAX_POSITIONS && profile->starts >> start & 1;
}

bool partitions_collide(const struct geometry *card, const struct partition *a,
                        const struct partition *b)
{
    if (card->mps)
        return a->start == b->start;
    return partition_positions(card, a) & partition_positions(card, b);
}

static bool holds_space(const struct allocation *allocation)
{
    const struct pod_info *info = allocation->info;
    return !allocation->is_removed && (info->pod->is_placeholder || info->victims.count);
}

bool node_has_held_space(const struct node *node)
{
    for (const struct allocation *each = node->allocations;
         each && (node->n_placeholders || node->evictable.has_assumed); each = each->next)
        if (holds_space(each))
            return true;
    return false;
}

size_t partitions_held(const struct node *node, const struct geometry *card,
                       struct named_partition ret[MAX_PARTITIONS])
{
    size_t count = 0;
    if (!node_has_held_space(node))
        return 0;
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        if (!holds_space(each))
            continue;
        for (size_t i = 0; i < each->assumed.count && count < MAX_PARTITIONS; i++)
            if (partition_from_id(card, each->assumed.items[i].uuid, &ret[count]))
                count++;
    }
    return count;
}

int32_t partition_memory(const struct geometry *card, const struct partition *partition)
{
    const struct mig_profile *profile = geometry_profile(card, partition->profile);
    if (profile)
        return profile->memory;
    return mps_memory(partition->profile);
}

/* The MiB that all of a card's slices can come to by their names, at 1024 for each GB. */
static int32_t nominal_memory(const struct geometry *card)
{
    int64_t most = (int64_t)card->memory * 1024 / MPS_MIB_PER_GB;
    for (size_t i = 0; i < card->n_profiles; i++) {
        AUTO_FREE char *resource = xprintf(MIG_PREFIX "%s", card->profiles[i].name);
        most = max64(most, resource_partition_size(resource).memory);
    }
    return (int32_t)min64(most, MAX_MEMORY);
}

static void read_plan_progress(struct partition_state *partitioning, json_t *annotations)
{
    const char *id = json_text_at(annotations, NODE_PLAN), *key;
    if (id)
        text_to_int(id, 0, INT64_MAX / 2, &partitioning->plan_id);
    bool is_by_hand = counts_are_by_hand(annotations);
    if (is_by_hand || counts_lack_own(annotations))
        partitioning->counts = counts_read(annotations);
    if (is_by_hand)
        partitioning->own_counts = counts_read_own(annotations);

    bool is_open = id && !streq(id, json_text_at(annotations, NODE_PLAN_APPLIED));
    bool has_failed = is_open && streq(id, json_text_at(annotations, NODE_PLAN_FAILED));
    partitioning->has_new_id = is_open && !has_failed;
    /* The agent answers no plan while it has no slices, and none that is still by hand. */
    bool has_plan =
        json_at(annotations, NODE_PLAN_PARTITIONS) && json_at(annotations, NODE_PARTITIONS);
    if (has_plan && has_failed)
        partitioning->state = PLAN_FAILED;
    else if (has_plan && is_open && !is_by_hand)
        partitioning->state = PLAN_PENDING;
    json_t *value;
    json_object_foreach (annotations, key, value)
        if (text_starts(key, NODE_PLAN_COUNTS))
            strings_add(&partitioning->spec_keys, key);
}

static uint64_t hash_annotations(json_t *annotations)
{
    static const char *const keys[] = {NODE_PARTITIONS,   NODE_PLAN_PARTITIONS, NODE_PLAN,
                                       NODE_PLAN_APPLIED, NODE_PLAN_FAILED,     NODE_MODES_ASKED,
                                       NODE_MODE_STATUS,  NODE_PLAN_OWN_COUNTS};
    uint64_t hash = 0;
    for (size_t i = 0; i < LENGTH(keys); i++)
        hash = hash_text(hash, json_text_at(annotations, keys[i]));
    const char *key;
    json_t *value;
    json_object_foreach (annotations, key, value)
        if (text_starts(key, NODE_PLAN_COUNTS))
            hash = hash_text(hash_text(hash, key), json_string_value(value));
    return hash;
}

/* Works out what each card is and is to be, and closes those that are changing. */
static void follow_modes(struct node_resources *resources, struct partition_state *partitioning)
{
    AUTO(mode_list) asked = {0};
    struct error ignored; /* the agent ignores it too, and the controller removes it */
    mode_list_decode(&asked, partitioning->modes_asked, &ignored);
    for (size_t i = 0; i < partitioning->modes.count; i++) {
        struct card_mode *card = &partitioning->modes.items[i];
        struct device *shared = devices_find(resources_cards(resources), card->uuid);
        struct geometry *geometry = geometries_find(&partitioning->geometries, card->uuid);
        const struct mode_entry *entry = mode_list_find(&asked, card->uuid, card->index);
        card->is_published = shared || geometry;
        if (geometry)
            card->present = geometry->mps ? MODE_MPS : MODE_MIG;
        card->is_asked = entry && !entry->rule.is_auto &&
                         card_mode_can_be(&partitioning->modes, card, entry->rule.mode);
        card->target = card->is_asked ? entry->rule.mode : card->wanted;
        if (shared && card_mode_is_changing(card))
            shared->cordoned = true;
        if (geometry && card_mode_is_changing(card))
            geometry->healthy = false;
    }
}

static int read_geometries(struct node_resources *resources, struct partition_state *partitioning,
                           const json_t *annotations, const struct strings *cordoned,
                           struct error *err)
{
    const char *present = json_text_at(annotations, NODE_PARTITIONS);
    const char *plan = json_text_at(annotations, NODE_PLAN_PARTITIONS);
    if (!present)
        return 0;
    resources->has_devices_on_demand = true;
    if (geometries_decode(&partitioning->geometries, present, err) < 0)
        return error_wrap(err, NODE_PARTITIONS);
    for (size_t i = 0; i < partitioning->geometries.count; i++) {
        struct geometry *card = &partitioning->geometries.items[i];
        if (card->healthy && strings_has(cordoned, card->uuid))
            strings_add(&partitioning->cordoned, card->uuid);
        card->healthy &= !strings_has(cordoned, card->uuid);
        devices_add(&resources->parent_cards, (struct device){.uuid = card->uuid,
                                                              .memory = nominal_memory(card),
                                                              .healthy = card->healthy});
    }
    /* The agent ignores a plan that it cannot read, and the next one replaces it. */
    if (plan && geometries_decode(&partitioning->plan, plan, err) < 0) {
        partitioning->state = PLAN_FAILED;
        return error_wrap(err, NODE_PLAN_PARTITIONS);
    }
    return 0;
}

static int read_node(struct node_resources *resources, const json_t *node, struct error *err)
{
    json_t *annotations = json_at(node, "metadata", "annotations");
    const char *modes = json_text_at(annotations, NODE_MODE_STATUS);
    const char *asked = json_text_at(annotations, NODE_MODES_ASKED);
    if (!json_at(annotations, NODE_PARTITIONS) && !modes && !asked)
        return 0;
    struct partition_state *partitioning = states_need(&resources->states, &partition_state_type);
    read_plan_progress(partitioning, annotations);
    AUTO(strings) cordoned = {0};
    node_read_cordons(node, &cordoned);
    partitioning->fingerprint = hash_strings(hash_annotations(annotations), &cordoned) | 1;
    set_string(&partitioning->modes_asked, asked);

    int result = read_geometries(resources, partitioning, annotations, &cordoned, err);
    if (modes && card_modes_decode(&partitioning->modes, modes, err) < 0)
        return error_wrap(err, NODE_MODE_STATUS);
    resources->has_devices_on_demand |= card_modes_have_auto(&partitioning->modes);
    follow_modes(resources, partitioning);
    return result;
}

const struct ledger_hooks partition_ledger_hooks = {.read_node = read_node, .node_put = node_put};

/* A slice that the pending plan would destroy cannot be allocated. */
static bool is_usable(const struct partition_state *partitioning, const struct geometry *card,
                      const struct partition *partition)
{
    if (!card->healthy || !partition->listed)
        return false;
    const struct geometry *planned = geometries_find(&partitioning->plan, card->uuid);
    return partitioning->state != PLAN_PENDING || !planned ||
           geometry_partition(planned, partition->profile, partition->start);
}

/* A device's `index` is its card's place among the node's geometries. */
void partitions_add_devices(struct node_resources *resources, const struct device_kind *kind,
                            bool mps)
{
    const struct partition_state *partitioning =
        states_find(&resources->states, &partition_state_type);
    for (size_t i = 0; partitioning && i < partitioning->geometries.count; i++) {
        const struct geometry *card = &partitioning->geometries.items[i];
        for (size_t p = 0; card->mps == mps && p < card->n_partitions; p++) {
            const struct partition *partition = &card->partitions[p];
            AUTO_FREE char *id = partition_id(card, partition);
            AUTO_FREE char *resource = partition_resource(card, partition);
            devices_add(resources_need_devices(resources, kind),
                        (struct device){.uuid = id,
                                        .type = resource,
                                        .index = (int32_t)i,
                                        .slots = 1,
                                        .memory = partition_memory(card, partition),
                                        .healthy = is_usable(partitioning, card, partition),
                                        .in_use = partition->used});
        }
    }
}

static void update_usable(struct node *node, const struct partition_state *partitioning)
{
    for (size_t i = 0; i < partitioning->geometries.count; i++) {
        const struct geometry *card = &partitioning->geometries.items[i];
        for (size_t p = 0; p < card->n_partitions; p++) {
            AUTO_FREE char *name = partition_id(card, &card->partitions[p]);
            for (size_t s = 0; s < node->resources.n_sets; s++) {
                struct device *device = devices_find(&node->resources.sets[s].devices, name);
                if (device)
                    device->healthy = is_usable(partitioning, card, &card->partitions[p]);
            }
        }
    }
}

void node_expect_plan(struct node *node, struct geometries *plan, int64_t id)
{
    struct partition_state *partitioning = node_partitions(node);
    assert(partitioning);
    geometries_done(&partitioning->plan);
    partitioning->plan = *plan;
    *plan = (struct geometries){0};
    partitioning->plan_id = id;
    partitioning->state = PLAN_PENDING;
    partitioning->fingerprint = 0; /* whatever the watch shows next replaces this */
    update_usable(node, partitioning);
}

void node_expect_modes(struct ledger *ledger, struct node *node, const char *asked)
{
    struct partition_state *partitioning = node_partitions(node);
    assert(partitioning);
    set_string(&partitioning->modes_asked, asked);
    partitioning->fingerprint = 0;
    follow_modes(&node->resources, partitioning);
    update_usable(node, partitioning);
    /* The scores that are cached for the node are by a fingerprint of its cards. */
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    snapshot_refresh(&snapshot, node);
}
