#include "sched/limits.h"

#include "sched/plugin.h"

/* A copy of a node as it would be with no pod and no fault. It borrows all but its devices. */
struct empty_node {
    struct node node;
};

static struct empty_node empty_node_of(const struct node *real)
{
    struct node node = {.name = real->name,
                        .agent_until = FOREVER,
                        .resources = real->resources,
                        .number = real->number,
                        .exists = true};
    struct node_resources *resources = &node.resources;
    resources->sets = xcalloc(resources->n_sets, sizeof *resources->sets);
    for (size_t s = 0; s < resources->n_sets; s++) {
        const struct device_set *set = &real->resources.sets[s];
        struct device *items = xcalloc(set->devices.count, sizeof *items);
        for (size_t i = 0; i < set->devices.count; i++) {
            items[i] = set->devices.items[i];
            items[i].healthy = true;
            items[i].cordoned = items[i].in_use = false;
            items[i].unmanaged = items[i].n_revocable = 0;
            items[i].used = (struct device_amounts){0};
        }
        resources->sets[s] = (struct device_set){set->kind, {items, set->devices.count}};
    }
    if (resources->managed) /* kubelet does not count the slots of an unhealthy card */
        resources->device_ids =
            max64(resources->device_ids, devices_healthy_slots(resources_cards(resources)));
    return (struct empty_node){node};
}

static void empty_node_done(struct empty_node *empty)
{
    for (size_t s = 0; s < empty->node.resources.n_sets; s++)
        free(empty->node.resources.sets[s].devices.items);
    free(empty->node.resources.sets);
}

/* Errs on the side of yes: it does not look at how the devices would lie on the cards. */
static bool could_be_made_on(const struct pod *pod, const struct node *node)
{
    int64_t parts = 0;
    for (size_t i = 0; i < pod->n_requests; i++) {
        const struct request *request = &pod->requests[i];
        int64_t part = pod->kind->part_of_card(node, request->resource);
        if (!part)
            return false;
        if (request->kind != CONTAINER_INIT)
            parts += part * request->count;
    }
    /* A part is that of the card of which it takes most, so only equal cards can be added up. */
    const struct devices *cards = &node->resources.parent_cards;
    for (size_t i = 1; i < cards->count; i++)
        if (cards->items[i].memory != cards->items[0].memory)
            return true;
    return parts <= (int64_t)cards->count * WHOLE_CARD;
}

/* If the pod fits on the node, lowers `least` to what its shares would take there. */
static bool lower_to_fit(const struct cycle *cycle, const struct node *node,
                         struct device_amounts *least)
{
    AUTO(device_allocations) devices = {0};
    struct unschedulable_reason why;
    if (!fit_devices(cycle, node, &devices, NULL, &why))
        return false;
    struct device_amounts sum = {0};
    if (pod_has_shares(cycle->pod))
        sum = device_allocations_sum(&devices, NULL, false);
    *least = (struct device_amounts){0, min64(least->memory, sum.memory),
                                     min64(least->cores, sum.cores)};
    return true;
}

static bool fits_once_empty(const struct cycle *cycle, const struct node *node,
                            struct device_amounts *least)
{
    const struct pod *pod = cycle->pod;
    if (!cpu_memory_holds(node_capacity(node), pod->cpu_memory))
        return false;
    AUTO(empty_node) empty = empty_node_of(node);
    if (lower_to_fit(cycle, &empty.node, least))
        return true;
    for_each_plugin (could_ever_serve)
        if (!cycle_is_without(cycle, plugin_module) && plugin->could_ever_serve(cycle, node))
            return true;
    return pod_wants_devices_on_demand(pod) && pod->kind->part_of_card &&
           could_be_made_on(pod, node);
}

/* False for a pod whose requests may yet change, or that something else bars from every node. */
static bool can_be_judged(const struct cycle *cycle)
{
    const struct pod *pod = cycle->pod;
    if (!pod->rules)
        return true;
    if (!pod->kind || (pod->rules->has_variants && !cycle->info->allocations &&
                       pod->rules->choose(cycle->ledger, cycle->info, 0) > 1))
        return false;
    for (const struct node *node = cycle->ledger->nodes; node; node = node->hh.next)
        if (node->exists && !rules_filter(pod, node))
            return true;
    return false;
}

struct pod_limits pod_limits_find(const struct cycle *cycle, struct node *const *selected,
                                  size_t n_selected)
{
    struct pod_limits limits = {.exceeds_nodes = can_be_judged(cycle)};
    struct cycle unlimited = *cycle;
    unlimited.terms = (struct cycle_terms){.limit = NO_LIMIT};
    struct least_amounts least = {NO_LIMIT, NO_LIMIT};
    for (size_t i = 0; i < n_selected; i++)
        if (fits_once_empty(&unlimited, selected[i], &least.ever))
            limits.exceeds_nodes = false;
    for (size_t i = 0; i < cycle->n_nodes; i++)
        lower_to_fit(&unlimited, cycle->nodes[i], &least.now);
    if (least.ever.memory == UNLIMITED)
        least.ever = (struct device_amounts){0};
    if (least.now.memory == UNLIMITED)
        least.now = least.ever;
    for_each_plugin (find_limit) {
        if (cycle_is_without(cycle, plugin_module) || limits.limit.is_too_low)
            continue;
        struct blocking_limit found = plugin->find_limit(cycle, least);
        if (found.name && (!limits.limit.name || found.is_too_low)) {
            free(limits.limit.name);
            limits.limit = found;
        } else {
            free(found.name);
        }
    }
    return limits;
}

void pod_limits_done(struct pod_limits *limits)
{
    free(limits->limit.name);
}

char *pod_limits_why_never(const struct pod_limits *limits)
{
    if (limits->exceeds_nodes)
        return xstrdup("none of the present nodes that it selects could take it, even if empty");
    if (limits->limit.is_too_low)
        return xprintf("it asks for more than all of the %s %s", limits->limit.kind,
                       limits->limit.name);
    return NULL;
}
