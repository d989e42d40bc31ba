#include "core/node_resources.h"

#include "core/hooks.h"
#include "core/names.h"

const struct field_mask node_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"), KEEP("labels"),
            KEEP("annotations")),
    KEEP_IN("spec", KEEP("unschedulable"), KEEP("taints"), KEEP("providerID")),
    KEEP_IN("status", KEEP("allocatable"), KEEP("capacity"),
            KEEP_IN("nodeInfo", KEEP("systemUUID"), KEEP("containerRuntimeVersion")),
            KEEP_IN("conditions", KEEP("type"), KEEP("status"))),
    {0},
};

const struct devices no_devices;

struct devices *resources_need_devices(struct node_resources *resources,
                                       const struct device_kind *kind)
{
    for (size_t i = 0; i < resources->n_sets; i++)
        if (resources->sets[i].kind == kind)
            return &resources->sets[i].devices;
    struct device_set *set = APPEND(resources->sets, resources->n_sets);
    set->kind = kind;
    return &set->devices;
}

/* Of several errors the first is reported, and the rest of the Node is still read. */
int node_resources_read(struct node_resources *resources, const json_t *node,
                        const struct settings *settings, struct error *err)
{
    const json_t *allocatable = json_at(node, "status", "allocatable");
    resources->managed = json_at(node, "metadata", "annotations", NODE_AGENT);
    resources->cpu_memory = cpu_memory_read(allocatable);
    scalars_of_node(&resources->scalars, allocatable, settings);
    node_caps_read(&resources->caps, node, settings);

    struct error later, *next = err; /* after the first error, `later` takes the others */
    for_each_module (module) {
        const struct ledger_hooks *hooks = module->ledger;
        if (hooks && hooks->read_node && hooks->read_node(resources, node, next) < 0)
            next = &later;
        for_each_kind_of (kind, module)
            if (kind->read_devices(resources, node, settings, next) < 0)
                next = &later;
    }
    if (next != err)
        return -1;
    return 0;
}

bool resources_have_devices(const struct node_resources *resources)
{
    for (size_t i = 0; i < resources->n_sets; i++)
        if (resources->sets[i].devices.count)
            return true;
    return false;
}

void resources_drop_devices(struct node_resources *resources)
{
    for (size_t i = 0; i < resources->n_sets; i++)
        devices_done(&resources->sets[i].devices);
    free(MOVE(resources->sets));
    resources->n_sets = 0;
}

void node_resources_done(struct node_resources *resources)
{
    resources_drop_devices(resources);
    devices_done(&resources->parent_cards);
    scalar_resources_done(&resources->scalars);
    node_caps_done(&resources->caps);
    states_done(&resources->states);
    free(MOVE(resources->product));
    free(MOVE(resources->links));
}

static bool has_devices_of(const struct node_resources *a, const struct node_resources *b)
{
    for (size_t i = 0; i < b->n_sets; i++)
        if (!devices_equal(resources_devices(a, b->sets[i].kind), &b->sets[i].devices))
            return false;
    return true;
}

/* Both must have the same number of cards. */
static bool links_equal(const struct node_resources *a, const struct node_resources *b)
{
    size_t n_cards = resources_cards(a)->count;
    if (!a->links || !b->links)
        return a->links == b->links;
    return memcmp(a->links, b->links, n_cards * n_cards * sizeof *a->links) == 0;
}

bool node_resources_equal(const struct node_resources *a, const struct node_resources *b)
{
    if (a->managed != b->managed || a->counted != b->counted ||
        a->is_replicated != b->is_replicated ||
        a->has_devices_on_demand != b->has_devices_on_demand || a->device_ids != b->device_ids ||
        a->cpu_memory.cpu != b->cpu_memory.cpu || a->cpu_memory.memory != b->cpu_memory.memory ||
        a->counted_memory != b->counted_memory || !streq(a->product, b->product))
        return false;
    return has_devices_of(a, b) && has_devices_of(b, a) && links_equal(a, b) &&
           devices_equal(&a->parent_cards, &b->parent_cards) &&
           scalars_equal(&a->scalars, &b->scalars) && node_caps_equal(&a->caps, &b->caps) &&
           states_fingerprint(&a->states) == states_fingerprint(&b->states);
}
