#include "inspect/cards.h"

#include "inspect/hooks.h"
#include "sched/node_faults.h"

static const char *device_state(const struct device *device)
{
    if (!device->healthy)
        return "unhealthy";
    if (device->cordoned)
        return "cordoned";
    if (device->idle)
        return "idle";
    return "ok";
}

static void set_number(json_t *object, const char *key, int64_t number)
{
    json_object_set_new(object, key, json_integer(number));
}

static json_t *device_report(struct report_scope scope, const struct device *device,
                             const char *mode)
{
    const json_t *usage = json_at(scope.agent_metrics, device->uuid);
    json_t *report = json_pack("{ss si ss ss ss}", "id", device->uuid, "index", device->index,
                               "type", device->type, "mode", mode, "state", device_state(device));
    set_number(report, "memoryMiB", device->memory);
    set_number(report, "reservedMiB", device->reserved);
    set_number(report, "bookedMiB", device->used.memory);
    if (json_at(usage, "memory"))
        json_object_set_new(report, "usedMiB", used_mib(usage));
    set_number(report, "outsideMiB", device->unmanaged);
    set_number(report, "cores", device->cores);
    set_number(report, "bookedCores", device->used.cores);
    if (json_at(usage, "load"))
        json_object_set(report, "load", json_at(usage, "load"));
    json_object_set_new(report, "pods", device_pods_report(scope, device->uuid));
    return report;
}

const char *agent_state(const struct node *node)
{
    if (!node->resources.managed && node_cards(node)->count)
        return "hami";
    if (!node->resources.managed)
        return "none";
    if (streq(node_why_unavailable(node, now_ms()), "NodeAgentAway"))
        return "away";
    return "serving";
}

/* Devices that are made on demand, such as slices, are left to the module's own hook. */
static void add_devices(struct report_scope scope, const struct module *module, json_t *report)
{
    for_each_kind_of (kind, module) {
        if (kind->is_made_on_demand)
            continue;
        const struct devices *devices = resources_devices(&scope.node->resources, kind);
        for (size_t i = 0; i < devices->count; i++)
            json_array_append_new(json_at(report, "cards"),
                                  device_report(scope, &devices->items[i], kind->name));
    }
    if (module->inspect && module->inspect->report_node)
        module->inspect->report_node(scope, report);
}

void add_cards_report(json_t *report, struct report_scope scope)
{
    json_object_set_new(report, "cards", json_array());
    for_each_module (module)
        add_devices(scope, module, report);
}
