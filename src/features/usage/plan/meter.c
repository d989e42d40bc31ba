#include "features/usage/plan/meter.h"

enum {
    LONGEST_STEP_MS = 5000, /* a longer time between two samples is a gap */
    LOAD_WINDOW_MS = 60000,
    MARGIN_PERCENT = 120,
    MIB_STEP = 256,
    CORES_STEP = 5,

    /* Control needs an ended pod until its next write. A few stay longer, for people to look at. */
    ENDED_NEEDED_MS = 900000,
    MOST_NEEDED = 64,
    MOST_SHOWN = 8,
};

static int64_t with_margin(int64_t peak, int64_t step, int64_t most)
{
    int64_t steps = (peak * MARGIN_PERCENT + 100 * step - 1) / (100 * step);
    return min64(max64(steps, 1) * step, most);
}

int64_t suggested_mib(const struct measured_share *share)
{
    return with_margin(share->peak_mib, MIB_STEP, share->booked_mib);
}

int64_t suggested_cores(const struct measured_share *share)
{
    return with_margin((share->peak_load + 999) / 1000, CORES_STEP, share->booked_cores);
}

/* Until there is a whole window, it is the mean so far. */
static void smooth_load(struct measured_share *share, int64_t load, int64_t ms)
{
    int64_t window = min64(share->measured_ms, LOAD_WINDOW_MS);
    if (window)
        share->smooth_load += (load * 1000 - share->smooth_load) * min64(ms, window) / window;
    if (share->measured_ms <= LOAD_WINDOW_MS || share->smooth_load > share->peak_load)
        share->peak_load = share->smooth_load;
}

static void add_cards(const struct measured_share *share, const struct share_reading *reading,
                      double ms, struct usage_sums *sums)
{
    int64_t part = max64(WHOLE_CARD * reading->used_mib / max64(reading->card_mib, 1),
                         WHOLE_CARD * reading->load / 100);
    double booked = ms * (double)reading->cards / WHOLE_CARD;
    sums->of[SUM_MEASURED_CARDS] += booked;
    if (share_is_idle(share))
        sums->of[SUM_IDLE_CARDS] += booked;
    else
        sums->of[SUM_USED_CARDS] +=
            ms * (double)min64(part * reading->count, reading->cards) / WHOLE_CARD;
}

/* A new peak counts for all of the share's time on this day, as a larger request would have. */
static void add_memory(struct measured_share *share, int64_t ms, struct usage_sums *sums)
{
    double old_seconds = (double)(share->count * share->today_ms) / 1000;
    double old_peak = (double)share->peak_mib, old_suggested = (double)suggested_mib(share);
    share->peak_mib = max64(share->peak_mib, share->used_mib);
    share->peak_today = max64(share->peak_today, share->used_mib);
    share->today_ms = min64(share->today_ms + ms, DAY_MS);
    double seconds = (double)(share->count * ms) / 1000, all_seconds = old_seconds + seconds;
    sums->of[SUM_MEASURED_MEMORY] += seconds * (double)share->booked_mib;
    sums->of[SUM_USED_MEMORY] += seconds * (double)share->used_mib;
    sums->of[SUM_PEAK_MEMORY] += all_seconds * (double)share->peak_mib - old_seconds * old_peak;
    sums->of[SUM_SUGGESTED_MEMORY] +=
        all_seconds * (double)suggested_mib(share) - old_seconds * old_suggested;
}

static bool has_memory_changed(struct measured_share *share)
{
    bool has_changed =
        llabs(share->used_mib - share->noted_mib) > max64(MIB_STEP, share->noted_mib / 4) ||
        share->peak_mib > share->noted_peak + share->noted_peak / 10;
    if (has_changed) {
        share->noted_mib = share->used_mib;
        share->noted_peak = share->peak_mib;
    }
    return has_changed;
}

enum urgency meter_observe(struct measured_share *share, const struct share_reading *reading,
                           int64_t now, struct usage_sums *sums)
{
    bool is_first = !share->sampled_at, was_idle = share_is_idle(share);
    bool was_long_idle = share->sampled_at - share->active_at >= LONG_IDLE_MS;
    bool has_launched = reading->launches && reading->launches != share->launches;
    bool works = is_first || has_launched || reading->load > 0 || reading->is_hidden;

    /* Of a gap, as while the agent was away, it is only known whether the share stayed idle. */
    int64_t ms = max64(0, now - share->sampled_at);
    if (ms > LONGEST_STEP_MS && (works || !was_idle))
        ms = 0;
    ms = min64(ms, now % DAY_MS);

    if (works || share->active_at > now)
        share->active_at = now;
    if (reading->launches)
        share->launches = reading->launches;
    share->sampled_at = now;
    share->count = reading->count;
    share->booked_mib = reading->booked_mib;
    share->booked_cores = reading->booked_cores;
    share->used_mib = reading->used_mib;
    share->measured_ms += ms;
    share->mib_ms += ms * reading->used_mib;
    share->load_ms += ms * reading->load;
    smooth_load(share, reading->load, ms);
    add_cards(share, reading, (double)ms, sums);
    add_memory(share, ms, sums);

    bool is_notable = has_memory_changed(share) || is_first || was_idle != share_is_idle(share);
    if (works && was_long_idle)
        return URGENT;
    return is_notable ? NOTABLE : ROUTINE;
}

static void begin_day(struct node_report *report, bool follows)
{
    day_totals_done(&report->days[1]);
    if (!follows)
        day_totals_done(&report->days[0]);
    report->days[1] = report->days[0];
    report->days[0] = (struct day_totals){.most_bytes = MOST_NODE_DAY_BYTES};
    for (size_t i = 0; i < report->n_pods; i++) {
        for (size_t k = 0; k < report->pods[i].n_shares; k++) {
            struct measured_share *share = &report->pods[i].shares[k];
            share->peak_yesterday = share->peak_today;
            share->peak_today = share->today_ms = 0;
        }
    }
}

static bool is_forgotten(const struct node_report *report, const struct measured_pod *pod)
{
    if (!pod->ended)
        return false;
    int n_later = 0;
    for (size_t i = 0; i < report->n_pods; i++)
        n_later += report->pods[i].ended > pod->ended;
    int64_t age = report->at - pod->ended;
    return age > DAY_MS || n_later >= (age > ENDED_NEEDED_MS ? MOST_SHOWN : MOST_NEEDED);
}

void meter_advance(struct node_report *report, int64_t now)
{
    int64_t days = now / DAY_MS - report->at / DAY_MS;
    if (days)
        begin_day(report, days == 1);
    report->at = now;
    for (size_t i = report->n_pods; i-- > 0;) {
        if (!is_forgotten(report, &report->pods[i]))
            continue;
        measured_pod_done(&report->pods[i]);
        report->pods[i] = report->pods[--report->n_pods];
    }
}
