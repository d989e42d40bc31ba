#include <inttypes.h>

#include "cmd/inspect/agent_metrics.h"
#include "cmd/inspect/report.h"
#include "sched/fit.h"
#include "sched/node_faults.h"
#include "vendor/nvidia/public/nodes.h"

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

/* Why some pods are kept off the node though its cards have room. */
static json_t *restrictions_report(const struct cluster *cluster, const struct node *node)
{
    json_t *restrictions = json_array();
    for (size_t i = 0; i < node->resources.caps.count; i++) {
        const struct node_cap *cap = &node->resources.caps.items[i];
        if (cap_is_leftover(node, cap, &cluster->settings))
            json_array_append_new(restrictions, json_sprintf("lists only %" PRId64 " of %s",
                                                             cap->amount, cap->resource));
    }
    for (size_t i = 0; i < node->rejections.count; i++) {
        const struct rejection *record = &node->rejections.items[i];
        AUTO_FREE char *scope = rejection_scope_text(record);
        if (now_ms() < record->until)
            json_array_append_new(restrictions,
                                  json_sprintf("avoided for %s: %s", scope, record->reason));
    }
    return restrictions;
}

static const char *agent_state(const struct node *node)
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

static json_t *node_report(const struct cluster *cluster, struct report_scope scope)
{
    const struct node *node = scope.node;
    const json_t *object = json_at(cluster->nodes, node->name);
    json_t *report = json_pack("{ss ss sb sO* s[]}", "name", node->name, "agent", agent_state(node),
                               "cordoned", json_is_true(json_at(object, "spec", "unschedulable")),
                               "fault", json_at(object, "fault"), "cards");
    for_each_module (module)
        add_devices(scope, module, report);
    json_object_set_new(report, "bars", restrictions_report(cluster, node));
    if (node->resources.counted)
        json_object_set_new(report, "counted",
                            json_pack("{sI sI}", "cards", (json_int_t)node->resources.device_ids,
                                      "taken", (json_int_t)node->device_ids_used));
    return report;
}

/* With a `name`, only that node is shown. Otherwise each node that has something to show is. */
static bool is_shown(const struct cluster *cluster, const struct node *node, const char *name)
{
    if (name)
        return streq(node->name, name);
    const struct node_resources *resources = &node->resources;
    return resources->managed || resources->counted || resources_have_devices(resources) ||
           json_at(cluster->nodes, node->name, "fault");
}

static struct node **nodes_in_scope(const struct cluster *cluster, const char *name, size_t *count)
{
    size_t all;
    struct node **nodes = cluster_sorted_nodes(cluster, &all);
    *count = 0;
    for (size_t i = 0; i < all; i++)
        if (is_shown(cluster, nodes[i], name))
            nodes[(*count)++] = nodes[i];
    return nodes;
}

json_t *status_report(struct cluster *cluster, const char *namespace, const char *node)
{
    size_t count;
    AUTO_FREE struct node **asked = nodes_in_scope(cluster, node, &count);
    AUTO_JSON *agent_metrics = agent_metrics_read(cluster, asked, count);
    /* The loop has run meanwhile, so the ledger's nodes may have changed. */
    AUTO_FREE struct node **nodes = nodes_in_scope(cluster, node, &count);
    json_t *list = json_array(), *waiting = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            list, node_report(cluster, (struct report_scope){nodes[i], namespace, agent_metrics}));
    for (const struct pod_info *info = cluster->ledger.unbound; info; info = info->next) {
        const struct pod *pod = info->pod;
        if ((pod->kind || pod->rules) && (!namespace || streq(pod->namespace, namespace)))
            json_array_append_new(
                waiting, json_pack("{ss ss}", "namespace", pod->namespace, "pod", pod->name));
    }
    json_t *report = json_pack("{so so}", "nodes", list, "waiting", waiting);
    cluster->agent_metrics = agent_metrics;
    for_each_status_table (table)
        json_object_set_new(report, table->key, table->rows(cluster, namespace));
    cluster->agent_metrics = NULL;
    return report;
}
