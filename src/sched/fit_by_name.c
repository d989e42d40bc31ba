#include "sched/fit_by_name.h"

enum {
    ANY_CARD = -1,
    REUSE_RANK = -4,     /* beats any looseness */
    COUNTED_COST = 1000, /* more than any sum of ranks */
};

struct picker {
    const struct pick_rules *rules;
    const struct cycle *cycle;
    const struct node *node;
    const struct devices *devices;
    struct device_allocations picks; /* they borrow the devices' UUIDs */
    double cost;
    int32_t only_card; /* the index of the devices that may be picked, or ANY_CARD */
};

/* A device that a snapshot has emptied counts as free: the node will say so too, a moment later. */
static bool is_available(const struct device *device)
{
    bool is_vacated = device->n_vacated && !device->used.slots;
    return device->healthy && !device->cordoned && (!device->in_use || is_vacated);
}

static bool has_room(const struct device *device, struct device_amounts used)
{
    return used.slots <= device->slots && used.memory <= device->memory &&
           used.cores <= device->cores;
}

static double part_left(const struct device *device, struct device_amounts used)
{
    return (double)(device->cores - used.cores) / (double)max64(device->cores, 1) +
           (double)(device->memory - used.memory) / (double)max64(device->memory, 1);
}

static bool rules_allow(const struct picker *picker, const struct device_allocations *earlier,
                        const struct request *request, const struct device *device)
{
    const struct pod *pod = picker->cycle->pod;
    if (picker->only_card != ANY_CARD && device->index != picker->only_card)
        return false;
    for (size_t i = 0; rules_tie_devices(pod) && i < earlier->count; i++) {
        const struct request *requests[] = {pod->requests, request};
        while (requests[0]->position != earlier->items[i].position)
            requests[0]++;
        const struct device *const devices[] = {
            devices_find(picker->devices, earlier->items[i].uuid), device};
        if (!pod->rules->go_together(pod, picker->node, requests, devices))
            return false;
    }
    return rules_accept(pod, picker->node, request, device);
}

/* `earlier` are the pod's picks so far. A container cannot have one device twice. */
static bool may_pick(const struct picker *picker, const struct device_allocations *earlier,
                     const struct request *request, const struct device *device)
{
    if (!is_available(device) || !streq(device->type, request->resource) ||
        !rules_allow(picker, earlier, request, device))
        return false;
    for (size_t i = 0; i < earlier->count; i++)
        if (earlier->items[i].position == request->position &&
            streq(earlier->items[i].uuid, device->uuid))
            return false;
    return !picker->rules->accepts || picker->rules->accepts(picker->cycle, picker->node, device);
}

static double rank_of(const struct picker *picker, const struct device *device,
                      struct device_amounts used)
{
    double looseness;
    if (picker->rules->looseness)
        looseness = picker->rules->looseness(picker->devices, device, used);
    else
        looseness = part_left(device, used);
    if (picker->cycle->pod->constraints->node_policy == NODE_SPREAD)
        return -looseness;
    return looseness;
}

/*
 * Adds the best device to the picks. Kubelet hands an init container's devices on to later
 * containers, so a device that can be reused goes first.
 */
static bool pick_device(struct picker *picker, const struct request *request)
{
    struct device_allocation *pick = APPEND(picker->picks.items, picker->picks.count);
    const struct device_allocations earlier = {.items = picker->picks.items,
                                               .count = picker->picks.count - 1};
    struct device_allocation best = {0};
    double least = 0;
    for (size_t i = 0; i < picker->devices->count; i++) {
        const struct device *device = &picker->devices->items[i];
        if (!may_pick(picker, &earlier, request, device))
            continue;
        *pick = (struct device_allocation){device->uuid, request->memory, request->cores,
                                           request->position, request->kind};
        if (picker->rules->takes_all_memory)
            pick->memory = device->memory;
        struct device_amounts own = device_allocations_sum(&picker->picks, device->uuid, false);
        struct device_amounts used = device->used;
        device_amounts_add(&used, own);
        bool is_reused = own.slots == device_allocations_sum(&earlier, device->uuid, false).slots;
        double rank = is_reused ? REUSE_RANK : rank_of(picker, device, used);
        if (has_room(device, used) && (!best.uuid || rank < least)) {
            best = *pick;
            least = rank;
        }
    }
    *pick = best;
    picker->cost += least;
    return best.uuid;
}

static bool pick_all(struct picker *picker, struct unschedulable_reason *why)
{
    const struct pod *pod = picker->cycle->pod;
    for (size_t r = 0; r < pod->n_requests; r++) {
        for (int i = 0; i < pod->requests[r].count; i++) {
            if (pick_device(picker, &pod->requests[r]))
                continue;
            *why = (struct unschedulable_reason){picker->rules->shortage,
                                                 .request = &pod->requests[r]};
            return false;
        }
    }
    return true;
}

/* Picks on the card where that costs least. Those devices that have one card have one index. */
static bool pick_on_one_card(struct picker *picker, struct unschedulable_reason *why)
{
    const struct devices *devices = picker->devices;
    int32_t best = INT32_MAX; /* if no card will do, the last try gives the reason */
    double least = 0;
    for (size_t i = 0; i < devices->count; i++) {
        if (i && devices->items[i].index == devices->items[i - 1].index)
            continue;
        struct picker trial = *picker;
        trial.only_card = devices->items[i].index;
        if (pick_all(&trial, &(struct unschedulable_reason){0}) &&
            (best == INT32_MAX || trial.cost < least)) {
            best = trial.only_card;
            least = trial.cost;
        }
        free(trial.picks.items);
    }
    picker->only_card = best;
    return pick_all(picker, why);
}

bool fit_by_name(const struct pick_rules *rules, const struct cycle *cycle, const struct node *node,
                 struct device_allocations *ret, double *ret_cost, struct unschedulable_reason *why)
{
    *why = (struct unschedulable_reason){0};
    /*
     * Allocatable lags behind new devices by up to 10 s, and kubelet does not go by it. So the
     * resources that are picked by name are not counted against it.
     */
    if (!scalars_fit(cycle->pod, node, true, why))
        return false;
    struct picker picker = {.rules = rules,
                            .cycle = cycle,
                            .node = node,
                            .devices = resources_devices(&node->resources, cycle->pod->kind),
                            .only_card = ANY_CARD};
    bool fits =
        rules_need_one_card(cycle->pod) ? pick_on_one_card(&picker, why) : pick_all(&picker, why);
    for (size_t i = 0; fits && ret && i < picker.picks.count; i++)
        device_allocations_add(ret, picker.picks.items[i]);
    if (ret_cost)
        *ret_cost = picker.cost;
    free(picker.picks.items);
    return fits;
}

bool fit_by_count(const struct pick_rules *rules, const struct cycle *cycle,
                  const struct node *node, double *ret_cost, struct unschedulable_reason *why)
{
    const struct pod *pod = cycle->pod;
    *why = (struct unschedulable_reason){0};
    if (!scalars_fit(pod, node, false, why))
        return false;
    for (size_t r = 0; r < pod->n_requests; r++) {
        if (pod->requests[r].cores || pod->requests[r].memory) {
            *why = (struct unschedulable_reason){rules->shortage, .request = &pod->requests[r]};
            return false;
        }
    }
    if (ret_cost)
        *ret_cost = COUNTED_COST;
    return true;
}

bool fit_refuse_feature(const struct module *module, struct unschedulable_reason *why)
{
    *why = (struct unschedulable_reason){"FeatureSwitchedOff", .feature = module->feature};
    return false;
}

bool named_devices_are_valid(const struct allocation *assumed, UNUSED int64_t now)
{
    const struct devices *devices =
        resources_devices(&assumed->node->resources, assumed->info->pod->kind);
    for (size_t i = 0; i < assumed->assumed.count; i++) {
        const struct device *device = devices_find(devices, assumed->assumed.items[i].uuid);
        if (!device || !is_available(device) || !has_room(device, device->used))
            return false;
    }
    return true;
}

char *explain_by_name(const struct cycle *cycle,
                      char *(*describe)(const struct cycle *cycle, const struct request *request))
{
    const struct request *request = cycle->pod->requests;
    for (size_t n = 0; n < cycle->n_nodes; n++) {
        struct unschedulable_reason why;
        if (!fit_pod(cycle, cycle->nodes[n], NULL, &why) && why.request && why.request > request)
            request = why.request;
    }
    AUTO_FREE char *reason = describe(cycle, request);
    return xprintf("container %s wants %d of %s; %s", request->container, request->count,
                   request->resource, reason);
}
