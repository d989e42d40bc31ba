#include <inttypes.h>

#include "cmd/inspect/agent_metrics.h"
#include "cmd/inspect/report.h"
#include "inspect/cards.h"
#include "inspect/waiting.h"
#include "vendor/nvidia/public/nodes.h"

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

static json_t *node_report(const struct cluster *cluster, struct report_scope scope)
{
    const struct node *node = scope.node;
    const json_t *object = json_at(cluster->nodes, node->name);
    json_t *report = json_pack("{ss ss sb sO*}", "name", node->name, "agent", agent_state(node),
                               "cordoned", json_is_true(json_at(object, "spec", "unschedulable")),
                               "fault", json_at(object, "fault"));
    add_cards_report(report, scope);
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

void status_read_tables(struct cluster *cluster, const char *namespace)
{
    for_each_status_table (table)
        if (table->read)
            table->read(cluster, namespace);
}

/* The ledger keeps no selectors, so they are listed whenever a pod that waits is new. */
static void read_waiting_specs(struct cluster *cluster, const char *namespace)
{
    const struct pod_info *info = cluster->ledger.unbound;
    while (info && (!pod_is_listed_as_waiting(info->pod, namespace) ||
                    json_at(cluster->waiting_specs, info->pod->uid)))
        info = info->next;
    if (!info)
        return;
    json_t *specs = waiting_specs_read(&cluster->kube, namespace);
    json_decref(cluster->waiting_specs);
    cluster->waiting_specs = specs;
}

json_t *status_report(struct cluster *cluster, const char *namespace, const char *node)
{
    read_waiting_specs(cluster, namespace);
    size_t count;
    AUTO_FREE struct node **asked = nodes_in_scope(cluster, node, &count);
    AUTO_JSON *agent_metrics = agent_metrics_read(cluster, asked, count);
    status_read_tables(cluster, namespace);
    return status_from_ledger(cluster, namespace, node, agent_metrics);
}

json_t *status_from_ledger(struct cluster *cluster, const char *namespace, const char *node,
                           json_t *agent_metrics)
{
    size_t count;
    AUTO_FREE struct node **nodes = nodes_in_scope(cluster, node, &count);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            list, node_report(cluster, (struct report_scope){nodes[i], namespace, agent_metrics}));
    json_t *waiting = waiting_report(&cluster->ledger, namespace, cluster->waiting_specs);
    json_t *report = json_pack("{so so}", "nodes", list, "waiting", waiting);
    cluster->agent_metrics = agent_metrics;
    for_each_status_table (table)
        json_object_set_new(report, table->key, table->rows(cluster, namespace));
    cluster->agent_metrics = NULL;
    return report;
}
