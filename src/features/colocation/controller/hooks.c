#include "base/metrics.h"
#include "features/colocation/controller/controller.h"
#include "features/colocation/plan/unhonoured.h"

static struct {
    const char *config_namespace, *config_name, *plugins, *gates, *koord_pods, *creates_classes;
} options = {"koordinator-system", "slo-controller-config", "*", "", "gpu", "false"};

const struct flag colocation_control_flags[] = {
    {"config-namespace", "NAME", "where lending's ConfigMap is", &options.config_namespace, NULL},
    {"slo-config-name", "NAME", "lending's ConfigMap", &options.config_name, NULL},
    {"noderesource-plugins", "LIST", "the calculations of lending, such as *,-MidResource",
     &options.plugins, NULL},
    {"feature-gates", "LIST", "Koordinator's, such as EnableSyncGPUSharedResource=true",
     &options.gates, NULL},
    {"koord-scheduler-pods", "WHICH", "take pods that name koord-scheduler: auto, gpu, all or none",
     &options.koord_pods, NULL},
    {"create-priority-classes", NULL, "create Koordinator's PriorityClasses where they are absent",
     &options.creates_classes, NULL},
    {0},
};

static int read_gates(struct colocation_controller *controller, struct error *err)
{
    AUTO(strings) gates = {0};
    strings_split(&gates, options.gates);
    for (size_t i = 0; i < gates.count; i++) {
        char *value = gates.items[i], *name = strsep(&value, "=");
        bool *gate;
        if (streq(name, "EnableSyncGPUSharedResource"))
            gate = &controller->publish_gpu_shared;
        else if (streq(name, "ColocationProfileSkipMutatingResources"))
            gate = &controller->keep_resources;
        else
            return error_set(err,
                             "\"%.64s\" is neither EnableSyncGPUSharedResource nor "
                             "ColocationProfileSkipMutatingResources",
                             name);
        if (!streq(value, "true") && !streq(value, "false"))
            return error_set(err, "%s needs =true or =false", name);
        *gate = streq(value, "true");
    }
    return 0;
}

static int read_options(struct colocation_controller *controller, struct error *err)
{
    controller->config_namespace = options.config_namespace;
    controller->config_name = options.config_name;
    if (!text_is_name(controller->config_namespace) || !text_is_name(controller->config_name))
        return error_set(err, "--config-namespace and --slo-config-name must be names");
    if (reclaim_select(options.plugins, &controller->calculations, err) < 0)
        return error_wrap(err, "--noderesource-plugins");
    if (read_gates(controller, err) < 0)
        return error_wrap(err, "--feature-gates");
    if (streq(options.koord_pods, "all"))
        controller->koord_pods = KOORD_PODS_ALL;
    else if (streq(options.koord_pods, "none"))
        controller->koord_pods = KOORD_PODS_NONE;
    else if (streq(options.koord_pods, "gpu"))
        controller->koord_pods = KOORD_PODS_GPU;
    else if (!streq(options.koord_pods, "auto"))
        return error_set(err, "--koord-scheduler-pods must be auto, gpu, all or none");
    return 0;
}

static void *start(struct control *control, struct error *err)
{
    static struct colocation_controller controller;
    controller.control = control;
    if (read_options(&controller, err) < 0)
        return NULL;
    colocation_config_start(&controller);
    colocation_nodes_start(&controller);
    colocation_publish_start(&controller);
    colocation_zones_start(&controller);
    if (control->webhook)
        colocation_admission_start(&controller);
    bool creates_classes = streq(options.creates_classes, "true");
    if (control->webhook || creates_classes)
        colocation_priority_classes_start(&controller, creates_classes);
    return &controller;
}

static void node_changed(void *controller, const char *name, const json_t *object)
{
    colocation_node_put(controller, name, object);
}

static int mutate(void *controller, struct admission_request *admission, struct error *err)
{
    if (!streq(admission->kind, "Node"))
        return colocation_mutate(controller, admission, err);
    node_amplify(admission->object);
    return 0;
}

static void write_metrics(void *state, struct buf *out)
{
    const struct colocation_controller *controller = state;
    double lending = 0, degraded = 0;
    for (const struct colocation_node *node = controller->nodes; node; node = node->hh.next) {
        if (!node->uid)
            continue;
        if (node->is_lending)
            lending++;
        else if (node->strategy->enable)
            degraded++;
    }
    metric_single(out, "kerf_lending_nodes", "Nodes that offer idle capacity.", lending);
    metric_single(out, "kerf_lending_degraded_nodes",
                  "Nodes that would, but for a missing, stale or incomplete NodeMetric.", degraded);
    metric_single(out, "kerf_lending_node_writes_total", "Writes of an offer to a Node.",
                  (double)controller->n_node_writes);
}

const struct control_hooks colocation_control = {.start = start,
                                                 .resume = colocation_config_resume,
                                                 .node_changed = node_changed,
                                                 .awaits_objects = colocation_awaits_objects,
                                                 .find_warnings = colocation_find_warnings,
                                                 .mutate = mutate,
                                                 .validate = colocation_validate,
                                                 .metrics = write_metrics};
