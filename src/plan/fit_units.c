#include "plan/fit_units.h"

#include <inttypes.h>

#include "model/names.h"

bool tallies_fit(const struct pod *pod, const struct node *node, struct refusal *why)
{
    for (size_t i = 0; i < pod->tallies.count; i++) {
        const struct tally *tally = &pod->tallies.items[i];
        /* Allocatable lags behind a re-cut by up to 10 s, and kubelet does not go by it. */
        if (node->offer.cutting && resource_profile(tally->resource))
            continue;
        int64_t left = tallies_count(&node->offer.tallies, tally->resource);
        for (const struct booking *booking = node->bookings; booking; booking = booking->next)
            left -= tallies_count(&booking->entry->pod->tallies, tally->resource);
        if (left < tally->count) {
            *why = (struct refusal){"NodeInsufficientAllocatable", .tally = tally};
            return false;
        }
    }
    return true;
}

static bool is_slice(const struct request *request)
{
    return resource_profile(request->resource);
}

static bool knows_by_name(const struct node *node, const struct request *request)
{
    if (is_slice(request))
        return node->offer.cutting;
    for (size_t i = 0; i < node->offer.units.count; i++)
        if (streq(node->offer.units.items[i].type, request->resource))
            return true;
    return false;
}

static bool is_usable(const struct node *node, const struct card *unit,
                      const struct request *request, const struct wishes *wishes)
{
    if (!unit->healthy || unit->cordoned || !streq(unit->type, request->resource))
        return false;
    const struct layout *layout =
        is_slice(request) ? &node->offer.cutting->layouts.items[unit->index] : NULL;
    return !layout ||
           card_wanted(layout->type ? layout->type : "", layout->uuid, wishes) == CARD_FITS;
}

static bool holds(const struct card *unit, struct load load)
{
    return load.slots <= unit->slots && load.memory <= unit->memory && load.cores <= unit->cores;
}

/* The part of the unit that would be left, or for a slice, how few of its card's are in use. */
static double looseness(const struct node *node, const struct card *unit, struct load load)
{
    if (!resource_profile(unit->type))
        return (double)(unit->cores - load.cores) / (double)max64(unit->cores, 1) +
               (double)(unit->memory - load.memory) / (double)max64(unit->memory, 1);
    double busy = 0;
    for (size_t i = 0; i < node->offer.units.count; i++)
        busy += node->offer.units.items[i].index == unit->index &&
                node->offer.units.items[i].used.slots;
    return 1 / (1 + busy);
}

/* Fills in the last of `grants`. Kubelet hands an init container's devices on, so those go first.
 */
static bool pick_unit(const struct placing *placing, const struct node *node,
                      const struct request *request, struct grants *grants, double *cost)
{
    struct grant *grant = &grants->items[grants->count - 1];
    struct grants earlier = {grants->items, grants->count - 1, false};
    bool spread = placing->pod->wishes->node_policy == NODE_SPREAD;
    const struct card *best = NULL;
    double least = 0;
    for (size_t u = 0; u < node->offer.units.count; u++) {
        const struct card *unit = &node->offer.units.items[u];
        bool taken = !is_usable(node, unit, request, placing->pod->wishes);
        for (size_t g = 0; g < earlier.count && !taken; g++)
            taken = earlier.items[g].position == request->position &&
                    streq(earlier.items[g].uuid, unit->uuid);
        if (taken)
            continue;
        grant->uuid = unit->uuid;
        grant->memory = is_slice(request) ? unit->memory : request->memory;
        struct load own = grants_load(grants, unit->uuid, false), load = unit->used;
        load_add(&load, own);
        double rank = own.slots == grants_load(&earlier, unit->uuid, false).slots
                          ? -4
                          : (spread ? -1 : 1) * looseness(node, unit, load);
        if (holds(unit, load) && (!best || rank < least)) {
            best = unit;
            least = rank;
        }
    }
    if (best) {
        grant->uuid = best->uuid;
        grant->memory = is_slice(request) ? best->memory : request->memory;
        *cost += least;
    }
    return best;
}

bool fit_units(const struct placing *placing, const struct node *node, struct grants *ret,
               double *ret_cost, struct refusal *why)
{
    const struct pod *pod = placing->pod;
    bool named = knows_by_name(node, pod->units);
    *why = (struct refusal){
        .whole_node = named && is_slice(pod->units) ? node_obstacle(node, placing->now) : NULL};
    if (why->whole_node || !tallies_fit(pod, node, why))
        return false;
    struct grants picks = {0}; /* it borrows the units' names */
    double cost = named ? 0 : 1000;
    for (const struct request *request = pod->units;
         request < pod->units + pod->n_units && !why->whole_node; request++) {
        bool fits = named || (!request->cores && !request->memory);
        for (int i = 0; named && fits && i < request->count; i++) {
            *APPEND(picks.items, picks.count) = (struct grant){
                .cores = request->cores, .position = request->position, .kind = request->kind};
            fits = pick_unit(placing, node, request, &picks, &cost);
        }
        if (!fits)
            *why = (struct refusal){is_slice(request) ? "NodeInsufficientSlices"
                                                      : "NodeInsufficientIntelGPU",
                                    .request = request};
    }
    for (size_t i = 0; ret && !why->whole_node && i < picks.count; i++)
        grants_add(ret, picks.items[i]);
    if (ret_cost)
        *ret_cost = cost;
    free(picks.items);
    return !why->whole_node;
}

bool units_stand(const struct booking *hold, int64_t now)
{
    if (is_slice(hold->entry->pod->units) && node_obstacle(hold->node, now))
        return false;
    for (size_t i = 0; i < hold->held.count; i++) {
        const struct card *unit = cards_find(&hold->node->offer.units, hold->held.items[i].uuid);
        if (!unit || !unit->healthy || unit->cordoned || !holds(unit, unit->used))
            return false;
    }
    return true;
}

/* The most that one card could give if all its idle slices went: MiB for MPS, else positions. */
static int64_t room_for(const struct node *node, size_t index, const struct request *request)
{
    const struct layout *layout = &node->offer.cutting->layouts.items[index];
    const struct profile *wanted = layout_profile(layout, resource_profile(request->resource));
    if (!layout->healthy || (layout->mps ? !text_starts(request->resource, MPS_PREFIX) : !wanted))
        return -1;
    int64_t memory = layout->memory, places = 0;
    uint32_t taken = 0;
    for (size_t c = 0; c < layout->n_cuts; c++) {
        const struct cut *cut = &layout->cuts[c];
        if (cut_is_busy(node, layout, cut)) {
            memory -= mps_memory(cut->profile);
            taken |= cut_positions(layout, cut);
        }
    }
    for (int start = 0; !layout->mps && start < MAX_POSITIONS; start++)
        places += wanted->starts >> start & 1 && !(profile_positions(wanted, start) & taken);
    return layout->mps ? max64(memory, 0) : places;
}

static char *slice_shortage(const struct request *request, struct node *const *nodes,
                            size_t n_nodes)
{
    int64_t most = -1, needed = mps_memory(resource_profile(request->resource));
    for (size_t n = 0; n < n_nodes; n++)
        for (size_t l = 0;
             nodes[n] && nodes[n]->offer.cutting && l < nodes[n]->offer.cutting->layouts.count; l++)
            most = max64(most, room_for(nodes[n], l, request));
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

static char *intel_shortage(const struct request *request, struct node *const *nodes,
                            size_t n_nodes)
{
    struct load most = {0};
    for (size_t n = 0; n < n_nodes; n++) {
        for (size_t u = 0; nodes[n] && u < nodes[n]->offer.units.count; u++) {
            const struct card *unit = &nodes[n]->offer.units.items[u];
            if (unit->healthy && streq(unit->type, INTEL_CARDS) && unit->used.slots < unit->slots)
                most = (struct load){1, max64(most.memory, unit->memory - unit->used.memory),
                                     max64(most.cores, unit->cores - unit->used.cores)};
        }
    }
    if (!most.slots)
        return xstrdup("no Intel card under resourceManager has a free slot");
    return xprintf("each with %d millicores and %d MiB, and a card has at most %" PRId64
                   " and %" PRId64 " MiB free",
                   request->cores, request->memory, most.cores, most.memory);
}

char *units_shortage(const struct placing *placing, struct node *const *nodes, size_t n_nodes)
{
    const struct request *request = placing->pod->units;
    for (size_t n = 0; n < n_nodes; n++) {
        struct refusal why;
        if (!fit_pod(placing, nodes[n], NULL, &why) && why.request && why.request > request)
            request = why.request;
    }
    AUTO_FREE char *reason =
        (is_slice(request) ? slice_shortage : intel_shortage)(request, nodes, n_nodes);
    return xprintf("container %s wants %d of %s; %s", request->container, request->count,
                   request->resource, reason);
}
