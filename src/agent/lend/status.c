#include <inttypes.h>

#include "agent/lend/warden.h"

/* Takes `devices`, which may be NULL. */
static json_t *usage_json(struct host used, json_t *devices)
{
    return json_pack("{s{so so} so*}", "resources", "cpu", json_sprintf("%" PRId64 "m", used.cpu),
                     "memory", json_sprintf("%" PRId64, used.memory), "devices", devices);
}

static json_t *aggregates(const struct series *series, const struct orders *orders)
{
    static const struct {
        const char *name;
        float fraction;
    } percentiles[] = {{"p50", 0.5F}, {"p90", 0.9F}, {"p95", 0.95F}, {"p99", 0.99F}};
    json_t *list = json_array();
    for (size_t d = 0; d < MAX_DURATIONS && orders->collect.durations[d]; d++) {
        int32_t seconds = orders->collect.durations[d];
        int64_t since = orders->now - seconds * 1000L;
        json_t *usages = json_object();
        struct host mean;
        if (series_mean(series, since, &mean) &&
            orders->now - series->items[0].at >= seconds * 1000L / 2) {
            json_object_set_new(usages, "avg", usage_json(mean, NULL));
            for (size_t p = 0; p < LENGTH(percentiles); p++)
                json_object_set_new(
                    usages, percentiles[p].name,
                    usage_json(series_percentile(series, since, percentiles[p].fraction), NULL));
        }
        json_array_append_new(
            list, json_pack("{so so}", "duration", json_sprintf("%ds", seconds), "usage", usages));
    }
    return list;
}

json_t *warden_status(const struct warden *warden, json_t *(*devices)(void *arg, const char *uid),
                      void *arg)
{
    const struct orders *orders = &warden->orders;
    /* The last sample counts even where the window is shorter than the time between samples. */
    int64_t since = orders->now - orders->collect.window * 1000L;
    if (warden->node.count && orders->now <= warden->sample_at)
        since = min64(since, warden->node.items[warden->node.count - 1].at - 1);
    struct host node, system, used;
    if (!series_mean(&warden->node, since, &node) || !series_mean(&warden->system, since, &system))
        return NULL;
    json_t *pods = json_array();
    for (const struct ward *ward = warden->wards; ward; ward = ward->hh.next)
        if (series_mean(&ward->past.series, since, &used))
            json_array_append_new(pods, json_pack("{ss ss ss ss so}", "namespace", ward->namespace,
                                                  "name", ward->name, "priority",
                                                  tier_name(ward->classes.tier), "qos",
                                                  qos_name(ward->classes.qos), "podUsage",
                                                  usage_json(used, devices(arg, ward->uid))));
    return json_pack(
        "{ss ss s{so so so so} so s{so} s{so}}",                                             //
        "updateTime", timestamp_now().text, "reporter", "kerf", "nodeMetric",                //
        "nodeUsage", usage_json(node, devices(arg, NULL)),                                   //
        "systemUsage", usage_json(system, NULL),                                             //
        "aggregatedNodeUsages", aggregates(&warden->node, orders),                           //
        "aggregatedSystemUsages", aggregates(&warden->system, orders),                       //
        "podsMetric", pods,                                                                  //
        "prodReclaimableMetric", "resource", usage_json(forecast_reclaimable(warden), NULL), //
        "prodPeakMetric", "resource", usage_json(peak_estimate(&warden->prod_peak), NULL));
}
