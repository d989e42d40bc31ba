/* Keeps a record for each node up to date with the four objects that describe it. */
#include "base/intern.h"
#include "features/colocation/controller/controller.h"

struct colocation_node *colocation_node_find(const struct colocation_controller *controller,
                                             const char *name)
{
    struct colocation_node *node = NULL;
    if (name)
        HASH_FIND_STR(controller->nodes, name, node);
    return node;
}

static struct colocation_node *need_node(struct colocation_controller *controller, const char *name)
{
    struct colocation_node *node = colocation_node_find(controller, name);
    if (!node) {
        node = NEW(colocation_node);
        node->name = xstrdup(name);
        HASH_ADD_KEYPTR(hh, controller->nodes, node->name, strlen(name), node);
    }
    return node;
}

/* Call this after a change. It frees the record if none of the node's objects is left. */
static void queue_writes_or_free(struct colocation_controller *controller,
                                 struct colocation_node *node)
{
    if (node->uid || node->metric || node->devices || node->topology) {
        colocation_queue_writes(controller, node);
        return;
    }
    HASH_DEL(controller->nodes, node);
    intern_bytes_free(node->strategy, sizeof *node->strategy);
    free(node->name);
    free(node);
}

static void warn(struct colocation_controller *controller, const struct colocation_node *node,
                 const char *reason, const char *text)
{
    bool is_configured = node->strategy->enable || node->strategy->ratios.normalize ||
                         node->facts.ratios.is_amplified ||
                         json_object_size(controller->config[CONFIG_NORMALIZATION].top);
    if (is_configured && control_is_leading(controller->control))
        event_raise(&controller->control->kube,
                    (struct object_ref){"Node", NULL, node->name, node->uid}, true, reason, "%s",
                    text);
}

void colocation_node_configure(struct colocation_controller *controller,
                               struct colocation_node *node, const json_t *object)
{
    struct error err;
    AUTO(strings) notes = {0};
    node->config_epoch = controller->config_epoch;
    struct colocation_strategy strategy;
    int result = colocation_strategy_of_node(controller->config, json_at(object, "metadata"),
                                             &strategy, &notes, &err);
    intern_bytes_free(node->strategy, sizeof strategy);
    node->strategy = intern_bytes(&strategy, sizeof strategy);
    if (result < 0)
        warn(controller, node, "MalformedAnnotation", err.text);
    AUTO(buf) list = {0};
    for (size_t i = 0; i < notes.count; i++)
        buf_join(&list, "; ", notes.items[i]);
    if (notes.count) {
        error_write(&err, "these settings have no effect: %s", list.data);
        warn(controller, node, "SettingsIgnored", err.text);
    }
}

void colocation_node_put(struct colocation_controller *controller, const char *name,
                         const json_t *object)
{
    struct colocation_node *node = need_node(controller, name);
    struct error err;
    set_string(&node->uid, json_text_at(object, "metadata", "uid"));
    node->node_was_deleted = !object;
    if (object)
        colocation_node_configure(controller, node, object);
    if (object && koord_node_facts_read(object, &node->facts, &err) < 0)
        warn(controller, node, "MalformedAnnotation", err.text);
    if (object && node->facts.is_amplified_twice)
        warn(controller, node, "AmplificationFailed",
             "the node is amplified twice, since its raw-allocatable is above its capacity; switch "
             "off Koordinator's feature gate NodeMutatingWebhook");
    queue_writes_or_free(controller, node);
}

static void topology_changed(void *arg, const char *name, json_t *object)
{
    struct colocation_controller *controller = arg;
    struct colocation_node *node = need_node(controller, name);
    node_topology_free(MOVE(node->topology));
    if (object)
        node->topology = node_topology_read(object);
    queue_writes_or_free(controller, node);
}

static void each_topology_key(void *arg, informer_key_fn *visit, void *context)
{
    const struct colocation_controller *controller = arg;
    for (const struct colocation_node *node = controller->nodes; node; node = node->hh.next)
        if (node->topology)
            visit(context, node->name);
}

/* A cluster that uses none of colocation may still have many of these, from another exporter. */
static void follow_topologies(struct colocation_controller *controller)
{
    struct informer_spec topologies = {
        .query = {TOPOLOGIES, NULL, node_topology_mask},
        .changed = topology_changed,
        .each_key = each_topology_key,
        .arg = controller,
    };
    if (!controller->topologies)
        controller->topologies = informer_start(&controller->control->kube, &topologies);
}

static void metric_changed(void *arg, const char *name, json_t *object)
{
    struct colocation_controller *controller = arg;
    struct colocation_node *node = need_node(controller, name);
    struct node_metric *metric = NULL;
    if (object) {
        follow_topologies(controller);
        metric = node_metric_read(object);
        if (!node->metric || node->metric->updated_at != metric->updated_at)
            node->reported_at = now_ms();
    } else {
        node->node_was_deleted = false;
    }
    node_metric_free(node->metric);
    node->metric = metric;
    node->metric_written_at = 0;
    queue_writes_or_free(controller, node);
}

static void device_changed(void *arg, const char *name, json_t *object)
{
    struct colocation_controller *controller = arg;
    struct colocation_node *node = need_node(controller, name);
    koord_device_totals_free(MOVE(node->devices));
    if (object)
        node->devices = koord_device_totals_read(object);
    queue_writes_or_free(controller, node);
}

static void each_metric_key(void *arg, informer_key_fn *visit, void *context)
{
    const struct colocation_controller *controller = arg;
    for (const struct colocation_node *node = controller->nodes; node; node = node->hh.next)
        if (node->metric)
            visit(context, node->name);
}

static void each_device_key(void *arg, informer_key_fn *visit, void *context)
{
    const struct colocation_controller *controller = arg;
    for (const struct colocation_node *node = controller->nodes; node; node = node->hh.next)
        if (node->devices)
            visit(context, node->name);
}

void colocation_nodes_start(struct colocation_controller *controller)
{
    struct informer_spec metrics = {
        .query = {NODE_METRICS, NULL, node_metric_mask},
        .changed = metric_changed,
        .each_key = each_metric_key,
        .arg = controller,
    };
    struct informer_spec devices = {
        .query = {DEVICES, NULL, koord_device_mask},
        .changed = device_changed,
        .each_key = each_device_key,
        .arg = controller,
    };
    controller->metrics = informer_start(&controller->control->kube, &metrics);
    controller->devices = informer_start(&controller->control->kube, &devices);
}
