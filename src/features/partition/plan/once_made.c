#include "features/partition/plan/once_made.h"

#include "features/partition/model/kinds.h"
#include "features/partition/plan/plan.h"
#include "sched/fit.h"
#include "sched/node_faults.h"

static bool is_vacated(const struct node *node, const struct geometry *card,
                       const struct partition *partition)
{
    AUTO_FREE char *id = partition_id(card, partition);
    const struct device_kind *kind = card->mps ? &mps_kind : &mig_kind;
    const struct device *device = devices_find(resources_devices(&node->resources, kind), id);
    return device && device->n_vacated && !device->used.slots;
}

static bool has_removed_pods(const struct node *node)
{
    for (const struct allocation *each = node->allocations; each; each = each->next)
        if (each->is_removed)
            return true;
    return false;
}

static void free_vacated(struct geometry_plan *plan)
{
    for (size_t i = 0; i < plan->geometries.count; i++) {
        struct geometry *planned = &plan->geometries.items[i];
        for (size_t p = 0; p < planned->n_partitions; p++) {
            struct partition *partition = &planned->partitions[p];
            if (partition->used && is_vacated(plan->node, geometry_plan_card(plan, i), partition))
                partition->used = false;
        }
    }
}

/* Gives the request a slice that the plan has in use and `taken` has not, and adds it to those. */
static void take_partition(const struct geometry_plan *plan, struct geometries *taken,
                           const struct request *request, struct device_allocations *ret)
{
    for (size_t i = 0; i < plan->geometries.count; i++) {
        const struct geometry *planned = &plan->geometries.items[i];
        const struct geometry *card = geometry_plan_card(plan, i);
        for (size_t p = 0; p < planned->n_partitions; p++) {
            const struct partition *partition = &planned->partitions[p];
            if (!partition->used ||
                !streq(partition->profile, resource_profile(request->resource)) ||
                geometry_partition(&taken->items[i], partition->profile, partition->start))
                continue;
            geometry_add_partition(&taken->items[i], *partition);
            AUTO_FREE char *id = partition_id(card, partition);
            device_allocations_add(ret,
                                   (struct device_allocation){id, partition_memory(card, partition),
                                                              0, request->position, request->kind});
            return;
        }
    }
}

static void list_used(const struct geometry_plan *plan, struct geometries *ret)
{
    for (size_t i = 0; i < plan->geometries.count; i++) {
        const struct geometry *planned = &plan->geometries.items[i];
        struct geometry *used = geometries_add(ret, (struct geometry){.uuid = planned->uuid});
        for (size_t p = 0; p < planned->n_partitions; p++)
            if (planned->partitions[p].used)
                geometry_add_partition(used, planned->partitions[p]);
    }
}

static bool plan_for(struct geometry_plan *plan, const struct cycle *cycle)
{
    uint32_t number = plan->node->number;
    AUTO_FREE uint64_t *allowed = xcalloc(number / 64 + 1, sizeof *allowed);
    allowed[number / 64] = UINT64_C(1) << number % 64;
    struct pod_info info = {
        .pod = cycle->info->pod, .allowed = allowed, .n_allowed_words = number / 64 + 1};
    struct pod_info *waiting = &info;
    plan->now = cycle->now;
    plan->spare = cycle->pod->cpu_memory;
    partition_plan(plan, 1, &waiting, 1);
    return !waiting;
}

/* Pods are moved to free a place, and an MPS card has no places. So only preemption asks for it. */
static bool may_be_made(const struct cycle *cycle)
{
    return cycle->pod->kind == &mig_kind ||
           (cycle->pod->kind == &mps_kind && (cycle->terms.flags & TERM_ONCE_MADE));
}

bool partitions_fit_once_made(const struct cycle *cycle, struct node *node,
                              struct device_allocations *ret)
{
    const struct pod *pod = cycle->pod;
    struct unschedulable_reason why;
    if (!may_be_made(cycle) || !node_partitions(node) ||
        node_partitions(node)->state == PLAN_FAILED || node_why_unavailable(node, cycle->now) ||
        node_is_filtered(cycle, node, &why) || !scalars_fit(pod, node, true, &why))
        return false;
    AUTO(geometry_plan) plan;
    geometry_plan_start(&plan, node, node_partitions(node)->state == PLAN_PENDING);
    if (has_removed_pods(node))
        free_vacated(&plan);
    AUTO(geometries) taken = {0};
    list_used(&plan, &taken);
    if (!plan_for(&plan, cycle))
        return false;
    /* An init container that finds no slice left is given one of a later container's. */
    for (int for_init = 0; ret && for_init < 2; for_init++)
        for (size_t r = 0; r < pod->n_requests; r++)
            if ((pod->requests[r].kind == CONTAINER_INIT) == for_init)
                for (int i = 0; i < pod->requests[r].count; i++)
                    take_partition(&plan, &taken, &pod->requests[r], ret);
    return true;
}

struct place_list {
    struct device_span *items;
    size_t count;
};

/* Adds the card's slices that cover any of these positions, unless they are listed already. */
static void add_place(struct place_list *places, const struct geometry *card,
                      const struct device *first, uint32_t positions)
{
    struct device_span span = {first, 0};
    for (size_t i = 0; i < card->n_partitions; i++)
        if (card->mps || partition_positions(card, &card->partitions[i]) & positions)
            span.members |= UINT64_C(1) << i;
    for (size_t i = places->count; i-- > 0 && places->items[i].first == first;)
        if (places->items[i].members == span.members)
            return;
    *APPEND(places->items, places->count) = span;
}

/* `first` is the device of the card's first slice. */
static void add_places_of_card(struct place_list *places, const struct pod *pod,
                               const struct geometry *card, const struct device *first)
{
    bool is_of_use = card->mps;
    for (size_t r = 0; r < pod->n_requests; r++) {
        const struct mig_profile *profile =
            geometry_profile(card, resource_profile(pod->requests[r].resource));
        is_of_use |= profile != NULL;
        for (uint32_t starts = profile ? profile->starts : 0; starts; starts &= starts - 1)
            add_place(places, card, first, profile_positions(profile, __builtin_ctz(starts)));
    }
    if (is_of_use)
        add_place(places, card, first, UINT32_MAX);
}

struct device_span *partitions_list_places(const struct cycle *cycle, const struct node *node,
                                           size_t *ret_count)
{
    const struct devices *devices = resources_devices(&node->resources, cycle->pod->kind);
    struct place_list places = {0};
    for (size_t i = 0; may_be_made(cycle) && i < devices->count;) {
        const struct device *first = &devices->items[i];
        const struct geometry *card = &node_partitions(node)->geometries.items[first->index];
        if (card->healthy && geometry_is_wanted(card, cycle->pod->constraints))
            add_places_of_card(&places, cycle->pod, card, first);
        i += card->n_partitions;
    }
    *ret_count = places.count;
    return places.items;
}
