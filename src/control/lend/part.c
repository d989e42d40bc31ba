#include "base/metrics.h"
#include "control/lend/lend.h"

static struct {
    const char *config_namespace, *config_name, *plugins, *gates, *koord_pods;
} options = {"koordinator-system", "slo-controller-config", "*", "", "gpu"};

static const struct flag flags[] = {
    {"config-namespace", "NAME", "where lending's ConfigMap is", &options.config_namespace, NULL},
    {"slo-config-name", "NAME", "lending's ConfigMap", &options.config_name, NULL},
    {"noderesource-plugins", "LIST", "the calculations of lending, such as *,-MidResource",
     &options.plugins, NULL},
    {"feature-gates", "LIST", "Koordinator's, such as EnableSyncGPUSharedResource=true",
     &options.gates, NULL},
    {"koord-scheduler-pods", "WHICH", "take pods that name koord-scheduler: gpu, all or none",
     &options.koord_pods, NULL},
    {0},
};

static int read_gates(struct lend *lend, struct error *err)
{
    AUTO(strings) gates = {0};
    strings_split(&gates, options.gates);
    for (size_t i = 0; i < gates.count; i++) {
        char *value = gates.items[i], *name = strsep(&value, "=");
        bool *gate = streq(name, "EnableSyncGPUSharedResource") ? &lend->offer_gpu_shared
                     : streq(name, "ColocationProfileSkipMutatingResources") ? &lend->keep_resources
                                                                             : NULL;
        if (!gate)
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

static int read_options(struct lend *lend, struct error *err)
{
    lend->config_namespace = options.config_namespace;
    lend->config_name = options.config_name;
    if (!text_is_name(lend->config_namespace) || !text_is_name(lend->config_name))
        return error_set(err, "--config-namespace and --slo-config-name must be names");
    if (reclaim_select(options.plugins, &lend->calculations, err) < 0)
        return error_wrap(err, "--noderesource-plugins");
    if (read_gates(lend, err) < 0)
        return error_wrap(err, "--feature-gates");
    if (streq(options.koord_pods, "all"))
        lend->koord_pods = KOORD_PODS_ALL;
    else if (streq(options.koord_pods, "none"))
        lend->koord_pods = KOORD_PODS_NONE;
    else if (!streq(options.koord_pods, "gpu"))
        return error_set(err, "--koord-scheduler-pods must be gpu, all or none");
    return 0;
}

static void *start(struct control *control, struct error *err)
{
    static struct lend lend;
    lend.control = control;
    if (read_options(&lend, err) < 0)
        return NULL;
    lend_config_start(&lend);
    sites_start(&lend);
    lend_publish_start(&lend);
    if (control->webhook)
        lend_admission_start(&lend);
    return &lend;
}

static void node_changed(void *lend, const char *name, const json_t *object)
{
    sites_put_node(lend, name, object);
}

static void write_metrics(void *state, struct buf *out)
{
    const struct lend *lend = state;
    double lending = 0, degraded = 0;
    for (const struct site *site = lend->sites; site; site = site->hh.next) {
        lending += site->uid && site->lending;
        degraded += site->uid && site->strategy.enable && !site->lending;
    }
    metric_single(out, "kerf_lending_nodes", "Nodes that offer idle capacity.", lending);
    metric_single(out, "kerf_lending_degraded_nodes",
                  "Nodes that would, but for a missing, stale or incomplete NodeMetric.", degraded);
    metric_single(out, "kerf_lending_node_writes_total", "Writes of an offer to a Node.",
                  (double)lend->writes);
}

const struct control_part lend_part = {.name = "lending",
                                       .flags = flags,
                                       .start = start,
                                       .node_changed = node_changed,
                                       .mutate = lend_mutate,
                                       .validate = lend_validate,
                                       .metrics = write_metrics};
