/* How much of their requests the prod pods will leave unused. It takes days, so it is saved. */
#include "agent/lend/warden.h"
#include "base/file.h"
#include "base/log.h"

#define PEAKS_FILE "lending-peaks.json"

enum { FEED_MS = 60000, SAVE_MS = 600000, MOST_BYTES = 16 << 20 };

void forecast_load(struct warden *warden)
{
    AUTO_FREE char *path = path_join(warden->state_dir, PEAKS_FILE);
    AUTO(buf) text = {0};
    AUTO_JSON *stored = NULL;
    struct error err;
    warden->save_at = warden->orders.now + SAVE_MS;
    if (!file_exists(path))
        return;
    if (file_read(path, MOST_BYTES, &text, &err) < 0 ||
        !(stored = json_read(buf_text(&text), text.length, NULL, &err)))
        log_warn("starting the peaks anew: %s: %s", path, err.text);
    peak_decode(&warden->prod_peak, json_at(stored, "prod"));
    peak_decode(&warden->system_peak, json_at(stored, "system"));
    for (struct ward *ward = warden->wards; ward; ward = ward->hh.next)
        if (json_at(stored, "pods", ward->uid))
            peak_decode(ward->past.peak = NEW(peak), json_at(stored, "pods", ward->uid));
}

void forecast_save(const struct warden *warden)
{
    if (!warden->system_peak.since)
        return;
    AUTO_JSON *stored = json_pack("{so so s{}}", "prod", peak_encode(&warden->prod_peak), "system",
                                  peak_encode(&warden->system_peak), "pods");
    for (const struct ward *ward = warden->wards; ward; ward = ward->hh.next)
        if (ward->past.peak)
            json_object_set_new(json_at(stored, "pods"), ward->uid, peak_encode(ward->past.peak));
    AUTO_FREE char *path = path_join(warden->state_dir, PEAKS_FILE), *text = json_write(stored);
    struct error err;
    if (file_replace(path, text, strlen(text), 0600, &err) < 0)
        log_warn("cannot save the peaks: %s", err.text);
}

void forecast_feed(struct warden *warden)
{
    int64_t now = warden->orders.now, time = warden->orders.unix_time;
    struct host prod = {0}, used;
    if (now < warden->feed_at || !series_mean(&warden->system, now - FEED_MS, &used))
        return;
    warden->feed_at = now + FEED_MS - 1000;
    peak_feed(&warden->system_peak, used, time);
    for (struct ward *ward = warden->wards; ward; ward = ward->hh.next) {
        if (ward->classes.tier != TIER_PROD ||
            !series_mean(&ward->past.series, now - FEED_MS, &used))
            continue;
        prod = host_sum(prod, used);
        if (!ward->past.peak)
            ward->past.peak = NEW(peak);
        peak_feed(ward->past.peak, used, time);
    }
    peak_feed(&warden->prod_peak, prod, time);
    if (now >= warden->save_at) {
        warden->save_at = now + SAVE_MS;
        forecast_save(warden);
    }
}

static struct host host_lesser(struct host a, struct host b)
{
    return (struct host){min64(a.cpu, b.cpu), min64(a.memory, b.memory)};
}

/* The lesser of two estimates: pod by pod, and of the whole tier. */
struct host forecast_reclaimable(const struct warden *warden)
{
    const struct orders *orders = &warden->orders;
    struct host requests = {0}, unused = {0}, peaks = {0};
    for (const struct ward *ward = warden->wards; ward; ward = ward->hh.next) {
        const struct peak *peak = ward->past.peak;
        if (ward->classes.tier != TIER_PROD)
            continue;
        requests = host_sum(requests, ward->request);
        if (peak && !ward->leaving && orders->unix_time - peak->since >= warden->cold_start) {
            unused = host_sum(unused, host_less(ward->request, peak_estimate(peak)));
            peaks = host_sum(peaks, peak_estimate(peak));
        }
    }
    struct host allocatable = host_less(orders->capacity, orders->reserved);
    struct host tier =
        host_sum(peak_estimate(&warden->prod_peak), peak_estimate(&warden->system_peak));
    return host_lesser(host_lesser(unused, host_less(allocatable, peaks)),
                       host_less(host_lesser(requests, allocatable), tier));
}
