/* Encodes the QoS manager's samples and forecast as the status of a NodeMetric. */
#include <inttypes.h>

#include "features/colocation/agent/qos_manager.h"

/* Takes `devices`, which may be NULL. */
static json_t *usage_json(struct cpu_memory used, json_t *devices)
{
    return json_pack("{s{so so} so*}", "resources", "cpu", json_sprintf("%" PRId64 "m", used.cpu),
                     "memory", json_sprintf("%" PRId64, used.memory), "devices", devices);
}

/* Takes `usage`. */
static json_t *pod_json(const struct qos_pod *pod, json_t *usage)
{
    return json_pack("{ss ss ss ss so}", "namespace", pod->namespace, "name", pod->name, "priority",
                     koord_tier_name(pod->qos.tier), "qos", koord_qos_name(pod->qos.effective),
                     "podUsage", usage);
}

static json_t *forecast_json(struct cpu_memory amounts)
{
    return json_pack("{so}", "resource", usage_json(amounts, NULL));
}

/* The mean and percentiles over each duration. They are left out until samples cover half of it. */
static json_t *aggregates(const struct usage_series *series, const struct qos_config *config)
{
    static const struct {
        const char *name;
        float fraction;
    } percentiles[] = {{"p50", 0.5F}, {"p90", 0.9F}, {"p95", 0.95F}, {"p99", 0.99F}};
    json_t *list = json_array();
    for (size_t d = 0; d < MAX_DURATIONS && config->collect.durations[d]; d++) {
        int32_t seconds = config->collect.durations[d];
        int64_t since = config->now - seconds * 1000L;
        json_t *usages = json_object();
        struct cpu_memory mean;
        if (usage_series_mean(series, since, &mean) &&
            config->now - series->items[0].at >= seconds * 1000L / 2) {
            json_object_set_new(usages, "avg", usage_json(mean, NULL));
            for (size_t p = 0; p < LENGTH(percentiles); p++)
                json_object_set_new(
                    usages, percentiles[p].name,
                    usage_json(usage_series_percentile(series, since, percentiles[p].fraction),
                               NULL));
        }
        json_array_append_new(
            list, json_pack("{so so}", "duration", json_sprintf("%ds", seconds), "usage", usages));
    }
    return list;
}

json_t *qos_manager_status(const struct qos_manager *manager,
                           json_t *(*devices)(void *arg, const char *uid), void *arg)
{
    const struct qos_config *config = &manager->config;
    /* The last sample counts even where the window is shorter than the time between samples. */
    int64_t since = config->now - config->collect.window * 1000L;
    if (manager->node.count && config->now <= manager->sample_at)
        since = min64(since, manager->node.items[manager->node.count - 1].at - 1);
    struct cpu_memory node, system, used;
    if (!usage_series_mean(&manager->node, since, &node) ||
        !usage_series_mean(&manager->system, since, &system))
        return NULL;
    json_t *pods = json_array();
    for (const struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next)
        if (usage_series_mean(&pod->history.series, since, &used))
            json_array_append_new(pods, pod_json(pod, usage_json(used, devices(arg, pod->uid))));

    json_t *totals = json_object();
    json_object_set_new(totals, "nodeUsage", usage_json(node, devices(arg, NULL)));
    json_object_set_new(totals, "systemUsage", usage_json(system, NULL));
    json_object_set_new(totals, "aggregatedNodeUsages", aggregates(&manager->node, config));
    json_object_set_new(totals, "aggregatedSystemUsages", aggregates(&manager->system, config));

    json_t *status = json_pack("{ss}", "updateTime", timestamp_now().text);
    json_object_set_new(status, "nodeMetric", totals);
    json_object_set_new(status, "podsMetric", pods);
    json_object_set_new(status, "prodReclaimableMetric",
                        forecast_json(qos_forecast_reclaimable(manager)));
    json_object_set_new(status, "prodPeakMetric",
                        forecast_json(peak_histogram_estimate(&manager->prod_peak)));
    return node_metric_sign(status);
}
