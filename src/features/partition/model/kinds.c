#include "features/partition/model/kinds.h"

#include <inttypes.h>

#include "core/names.h"
#include "features/partition/model/state.h"
#include "sched/fit_by_name.h"
#include "sched/node_faults.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/stored_forms.h"

enum { MOST_PROFILES = 16 }; /* that one container asks for */

static int read_container(struct requests *out, const struct container_walk *walk, bool mps,
                          struct error *err)
{
    size_t first = out->count;
    const char *resource;
    json_t *value;
    json_object_foreach (container_limits(walk), resource, value) {
        if (!resource_profile(resource) || text_starts(resource, MPS_PREFIX) != mps)
            continue;
        /* NVIDIA's plugin gives one MPS slice to a container, and its limit is a single number. */
        int64_t count;
        if (container_read_limit(walk, resource, mps ? 1 : MAX_DEVICES, &count, err) < 0)
            return -1;
        if (!count)
            continue;
        if (out->count - first == MOST_PROFILES)
            return error_set(err, "container %.63s asks for more than %d kinds of slice",
                             walk->name, MOST_PROFILES);
        if (mps && out->count > first)
            return error_set(err,
                             "container %.63s: %.100s does not go with %.100s: a container has "
                             "one MPS slice",
                             walk->name, resource, out->items[first].resource);
        requests_add(out, walk, resource, count);
    }
    return 0;
}

static int read_requests(struct requests *out, const json_t *spec, bool mps, struct error *err)
{
    for (struct container_walk walk = {.spec = spec};
         container_next(&walk) && walk.position < MAX_CONTAINERS;)
        if (read_container(out, &walk, mps, err) < 0)
            return -1;
    return 0;
}

static int read_mig_requests(struct requests *out, const json_t *spec,
                             UNUSED const struct settings *settings, struct error *err)
{
    return read_requests(out, spec, false, err);
}

static int read_mps_requests(struct requests *out, const json_t *spec,
                             UNUSED const struct settings *settings, struct error *err)
{
    return read_requests(out, spec, true, err);
}

static int read_mig_devices(struct node_resources *resources, UNUSED const json_t *node,
                            UNUSED const struct settings *settings, UNUSED struct error *err)
{
    partitions_add_devices(resources, &mig_kind, false);
    return 0;
}

static int read_mps_devices(struct node_resources *resources, UNUSED const json_t *node,
                            UNUSED const struct settings *settings, UNUSED struct error *err)
{
    partitions_add_devices(resources, &mps_kind, true);
    return 0;
}

static int read_allocation(struct pod *pod, const json_t *annotations, struct error *err)
{
    return allocation_read(pod, annotations, POD_KERF_DEVICES, err);
}

static void write_allocation(const struct allocation *allocation, json_t *annotations)
{
    allocation_write(allocation, annotations, POD_KERF_DEVICES);
}

/*
 * Whether the slice lies where one that is held is to be cut. An MPS slice has no place, so any of
 * the card's may have to go for it.
 */
static bool is_in_held_space(const struct node *node, const struct geometry *card,
                             const struct device *device)
{
    struct named_partition held[MAX_PARTITIONS], name;
    size_t count = partitions_held(node, card, held);
    if (!count || !partition_from_id(card, device->uuid, &name))
        return false;
    struct partition own = partition_named(&name);
    for (size_t i = 0; i < count; i++) {
        struct partition other = partition_named(&held[i]);
        if (partitions_collide(card, &other, &own) ||
            (card->mps && !geometry_partition(card, other.profile, other.start)))
            return true;
    }
    return false;
}

/* A pod's annotations about models and UUIDs apply to the slice's card. */
static bool accepts_card(const struct cycle *cycle, const struct node *node,
                         const struct device *device)
{
    const struct geometry *card = &node_partitions(node)->geometries.items[device->index];
    return geometry_is_wanted(card, cycle->pod->constraints) &&
           !is_in_held_space(node, card, device);
}

/* A card with more slices in use is the tighter choice, which keeps other cards free to re-cut. */
static double looseness(const struct devices *devices, const struct device *device,
                        UNUSED struct device_amounts used)
{
    double busy = 0;
    for (size_t i = 0; i < devices->count; i++)
        if (devices->items[i].index == device->index && devices->items[i].used.slots)
            busy++;
    return 1 / (1 + busy);
}

static bool fit(const struct cycle *cycle, const struct node *node, struct device_allocations *ret,
                double *ret_cost, struct unschedulable_reason *why)
{
    static const struct pick_rules rules = {.shortage = "NodeInsufficientSlices",
                                            .takes_all_memory = true,
                                            .accepts = accepts_card,
                                            .looseness = looseness};
    if (!node_partitions(node))
        return fit_by_count(&rules, cycle, node, ret_cost, why);
    if (cycle_is_without(cycle, &partition_module))
        return fit_refuse_feature(&partition_module, why);
    *why = (struct unschedulable_reason){.of_node = node_why_unavailable(node, cycle->now)};
    return !why->of_node && fit_by_name(&rules, cycle, node, ret, ret_cost, why);
}

static bool is_valid(const struct allocation *assumed, int64_t now)
{
    if (!assumed->assumed.count) /* another plugin sells the slices */
        return true;
    return !node_why_unavailable(assumed->node, now) && named_devices_are_valid(assumed, now);
}

/* The MiB of an MPS card beside its busy slices. */
static int64_t mps_room(const struct node *node, const struct geometry *card)
{
    int64_t memory = card->memory;
    for (size_t i = 0; i < card->n_partitions; i++)
        if (partition_is_busy(node, card, &card->partitions[i]))
            memory -= mps_memory(card->partitions[i].profile);
    return max64(memory, 0);
}

/* The places of a MIG card at which this profile could start beside its busy slices. */
static int64_t mig_room(const struct node *node, const struct geometry *card,
                        const struct mig_profile *wanted)
{
    uint32_t taken = 0;
    for (size_t i = 0; i < card->n_partitions; i++)
        if (partition_is_busy(node, card, &card->partitions[i]))
            taken |= partition_positions(card, &card->partitions[i]);
    int64_t places = 0;
    for (int start = 0; start < MAX_POSITIONS; start++)
        if (wanted->starts >> start & 1 && !(profile_positions(wanted, start) & taken))
            places++;
    return places;
}

/*
 * The most that one card of the node could give if all its idle slices went: MiB for MPS, else
 * places. It is -1 if no card can be cut to that resource. `node` may be NULL.
 */
static int64_t most_room(const struct node *node, const char *resource)
{
    if (!node || !node_partitions(node))
        return -1;
    const struct geometries *cards = &node_partitions(node)->geometries;
    int64_t most = -1;
    for (size_t i = 0; i < cards->count; i++) {
        const struct geometry *card = &cards->items[i];
        const struct mig_profile *wanted = geometry_profile(card, resource_profile(resource));
        if (!card->healthy)
            continue;
        if (card->mps && text_starts(resource, MPS_PREFIX))
            most = max64(most, mps_room(node, card));
        else if (!card->mps && wanted)
            most = max64(most, mig_room(node, card, wanted));
    }
    return most;
}

static char *describe_shortage(const struct cycle *cycle, const struct request *request)
{
    int64_t most = -1, needed = mps_memory(resource_profile(request->resource));
    bool has_auto_cards = false;
    for (size_t i = 0; i < cycle->n_nodes; i++) {
        most = max64(most, most_room(cycle->nodes[i], request->resource));
        has_auto_cards |= node_has_auto_cards(cycle->nodes[i]);
    }
    if (most < 0 && has_auto_cards)
        return xstrdup("no card that the pod may use can be cut to that in its present mode");
    if (most < 0)
        return xstrdup("no card that the pod may use can be cut to that");
    if (most >= max64(needed, 1))
        return xstrdup("too few are free; idle space is re-cut if there is enough of it");
    if (needed)
        return xprintf("that is %" PRId64 " MiB, and a card has at most %" PRId64
                       " MiB left for slices",
                       needed, most);
    return xstrdup("on every card, slices in use cover each place where it could start");
}

static char *explain(const struct cycle *cycle)
{
    return explain_by_name(cycle, describe_shortage);
}

/* The larger of a profile's parts of the card's positions and of its compute. */
static int64_t mig_part(const struct geometry *card, const struct mig_profile *wanted)
{
    int64_t size = 1, compute = 1;
    for (size_t i = 0; i < card->n_profiles; i++) {
        size = max64(size, card->profiles[i].size);
        compute = max64(compute, card->profiles[i].compute);
    }
    return max64((int64_t)WHOLE_CARD * wanted->size / size,
                 (int64_t)WHOLE_CARD * wanted->compute / compute);
}

static int64_t part_of_card(const struct node *node, const char *resource)
{
    const char *profile = resource_profile(resource);
    int64_t most = 0;
    const struct geometry *card;
    for (size_t i = 0; profile && (card = node_any_geometry(node, i)); i++) {
        const struct mig_profile *wanted = geometry_profile(card, profile);
        if (card->mps && mps_memory(profile) && mps_memory(profile) <= card->memory)
            most = max64(most, (int64_t)WHOLE_CARD * mps_memory(profile) / card->memory);
        else if (!card->mps && wanted)
            most = max64(most, mig_part(card, wanted));
    }
    return most;
}

#define SHARED_BY_BOTH                                                                    \
    .is_made_on_demand = true, .keeps_init_devices = true, .uses_runtime_class = true,    \
    .read_allocation = read_allocation, .write_allocation = write_allocation, .fit = fit, \
    .is_valid = is_valid, .part_of_card = part_of_card, .explain = explain

const struct device_kind mig_kind = {
    .name = "mig",
    .title = "MIG slices",
    .read_requests = read_mig_requests,
    .read_devices = read_mig_devices,
    SHARED_BY_BOTH,
};

const struct device_kind mps_kind = {
    .name = "mps",
    .title = "MPS slices",
    .read_requests = read_mps_requests,
    .read_devices = read_mps_devices,
    SHARED_BY_BOTH,
};
