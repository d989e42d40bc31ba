#include "features/usage/inspect/figures.h"

#include "core/idle.h"
#include "features/usage/model/calendar.h"
#include "features/usage/plan/meter.h"

#define HOUR_MS 3600000.0

void group_sums_add(struct group_sums *group, enum booked_kind kind, const struct usage_sums *more)
{
    sums_add(&group->sums, more);
    group->cards_by_kind[kind] += more->of[SUM_BOOKED_CARDS];
}

static json_t *rounded(double value, double steps)
{
    if (value * steps > 1e15)
        return json_real(value);
    return json_real((double)(int64_t)(value * steps + 0.5) / steps);
}

static json_t *hours(double ms)
{
    return rounded(ms / HOUR_MS, 1e6);
}

static json_t *percent(double part, double whole)
{
    if (whole <= 0)
        return json_null();
    return rounded(100 * part / whole, 10);
}

json_t *figures_of_group(const char *key, const char *name, const struct group_sums *group)
{
    const double *of = group->sums.of;
    double measured = of[SUM_MEASURED_CARDS], memory = of[SUM_MEASURED_MEMORY];
    double unused = measured - of[SUM_USED_CARDS];
    json_t *figures = json_object(), *kinds = json_object();
    if (key)
        json_object_set_new(figures, key, json_string(name));
    for (int i = 0; i < N_BOOKED_KINDS; i++)
        json_object_set_new(kinds, booked_kind_names[i], hours(group->cards_by_kind[i]));
    json_object_set_new(figures, "cardHours", hours(of[SUM_BOOKED_CARDS]));
    json_object_set_new(figures, "cardHoursByKind", kinds);
    json_object_set_new(figures, "gibHours", hours(of[SUM_BOOKED_MEMORY] * 1000 / 1024));
    json_object_set_new(figures, "measuredCardHours", hours(measured));
    json_object_set_new(figures, "usedCardHours", hours(of[SUM_USED_CARDS]));
    json_object_set_new(figures, "wastedCardHours", hours(unused > 0 ? unused : 0));
    json_object_set_new(figures, "idleCardHours", hours(of[SUM_IDLE_CARDS]));
    json_object_set_new(figures, "idlePercent", percent(of[SUM_IDLE_CARDS], measured));
    json_object_set_new(figures, "meanPercent", percent(of[SUM_USED_MEMORY], memory));
    json_object_set_new(figures, "peakPercent", percent(of[SUM_PEAK_MEMORY], memory));
    json_object_set_new(figures, "suggestedPercent", percent(of[SUM_SUGGESTED_MEMORY], memory));
    return figures;
}

enum { SUGGEST_AFTER_MS = 8000 };

static const char *const summed_keys[] = {"usedMiB", "meanMiB", "peakMiB", "suggestedMiB"};

json_t *figures_of_pod(const struct measured_pod *pod, const char *node, const char *team,
                       struct time_span period)
{
    json_t *figures =
        json_pack("{ss ss ss ss ss ss sn}", "namespace", pod->namespace, "name", pod->name, "node",
                  node, "team", team, "kind", booked_kind_names[pod->kind], "since",
                  moment_text(pod->since).text, "ended");
    if (pod->ended) {
        json_object_set_new(figures, "ended", json_string(moment_text(pod->ended).text));
        period.to = min64(period.to, pod->ended);
    }
    double cards = (double)pod->booked.cards / WHOLE_CARD;
    int64_t ms = max64(0, period.to - max64(period.from, pod->since));
    json_object_set_new(figures, "cards", rounded(cards, 1e6));
    json_object_set_new(figures, "cardHours", hours(cards * (double)ms));
    json_object_set_new(figures, "bookedMiB", json_integer(pod->booked.mib));
    for (size_t i = 0; i < LENGTH(summed_keys); i++)
        json_object_set_new(figures, summed_keys[i], json_null());
    json_object_update_new(figures, json_pack("{sn sn s[]}", "idle", "idleSeconds", "containers"));
    return figures;
}

static int64_t mean(int64_t sum, int64_t ms, int64_t latest)
{
    if (!ms)
        return latest;
    return min64((sum + ms / 2) / ms, MAX_MEMORY);
}

/* An agent reports at once when an idle share works, so no report means that it has not. */
static int64_t idle_seconds(const struct measured_share *share, int64_t now)
{
    if (!share_is_idle(share))
        return 0;
    if (now < share->sampled_at || now - share->sampled_at > 2 * (int64_t)IDLE_REPORT_MS)
        now = share->sampled_at;
    return (now - share->active_at) / 1000;
}

static json_t *figures_of_share(const struct measured_share *share, int64_t now)
{
    /* The first report comes before a container has had time to use anything. */
    bool is_new = share->measured_ms < SUGGEST_AFTER_MS;
    const struct {
        const char *key;
        int64_t value;
    } numbers[] = {
        {"count", share->count},
        {"measuredSeconds", share->measured_ms / 1000},
        {"bookedMiB", share->booked_mib},
        {"usedMiB", share->used_mib},
        {"meanMiB", mean(share->mib_ms, share->measured_ms, share->used_mib)},
        {"peakMiB", share->peak_mib},
        {"suggestedMiB", is_new ? share->booked_mib : suggested_mib(share)},
        {"bookedCores", share->booked_cores},
        {"meanCores", mean(share->load_ms, share->measured_ms, 0)},
        {"peakCores", (share->peak_load + 500) / 1000},
        {"suggestedCores", is_new ? share->booked_cores : suggested_cores(share)},
        {"idleSeconds", idle_seconds(share, now)},
    };
    json_t *figures = json_pack("{ss sb}", "name", share->name, "idle", share_is_idle(share));
    for (size_t i = 0; i < LENGTH(numbers); i++)
        json_object_set_new(figures, numbers[i].key, json_integer(numbers[i].value));
    return figures;
}

json_t *figures_of_shares(const struct measured_pod *pod, int64_t now)
{
    json_t *figures = json_object();
    if (!pod->n_shares)
        return figures;
    json_t *containers = json_array();
    int64_t idle = FOREVER;
    for (size_t i = 0; i < pod->n_shares; i++) {
        json_t *share = figures_of_share(&pod->shares[i], now);
        for (size_t k = 0; k < LENGTH(summed_keys); k++) {
            int64_t more = pod->shares[i].count * json_int_at(share, summed_keys[k]);
            json_object_set_new(figures, summed_keys[k],
                                json_integer(json_int_at(figures, summed_keys[k]) + more));
        }
        idle = min64(idle, json_int_at(share, "idleSeconds"));
        json_array_append_new(containers, share);
    }
    json_object_set_new(figures, "idle", json_boolean(idle > 0));
    json_object_set_new(figures, "idleSeconds", json_integer(idle));
    json_object_set_new(figures, "containers", containers);
    return figures;
}
