#include "model/history.h"

#include <math.h>

enum { MOST_READINGS = 8640 };

#define GROWTH 1.05
#define MARGIN 1.1
#define FADED 1e-6F

static const struct {
    double first_bucket, half_life, fraction;
} kinds[] = {
    [HOST_CPU] = {10, 12 * 3600, 0.95},
    [HOST_MEMORY] = {8 << 20, 24 * 3600, 0.98},
};

static size_t first_after(const struct series *series, int64_t since)
{
    size_t first = 0;
    while (first < series->count && series->items[first].at <= since)
        first++;
    return first;
}

void series_add(struct series *series, int64_t at, struct host used, int64_t keep)
{
    size_t old = first_after(series, at - keep);
    old += !old && series->count == MOST_READINGS;
    series->count -= old;
    if (old)
        memmove(series->items, series->items + old, series->count * sizeof *series->items);
    series->items = xrealloc(series->items, series->count + 1, sizeof *series->items);
    series->items[series->count++] = (struct reading){at, used};
}

void series_done(struct series *series)
{
    free(series->items);
    *series = (struct series){0};
}

bool series_mean(const struct series *series, int64_t since, struct host *ret)
{
    size_t first = first_after(series, since);
    int64_t count = (int64_t)(series->count - first);
    struct host sum = {0};
    for (size_t i = first; i < series->count; i++)
        sum = host_sum(sum, series->items[i].used);
    if (count)
        *ret = (struct host){sum.cpu / count, sum.memory / count};
    return count;
}

static int ascending(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

struct host series_percentile(const struct series *series, int64_t since, float fraction)
{
    size_t first = first_after(series, since), count = series->count - first;
    AUTO_FREE int64_t *sorted = xcalloc(count + 1, sizeof *sorted);
    int64_t found[N_HOST_PARTS];
    for (enum host_part part = 0; part < N_HOST_PARTS; part++) {
        for (size_t i = 0; i < count; i++)
            sorted[i] = host_part(series->items[first + i].used, part);
        qsort(sorted, count, sizeof *sorted, ascending);
        found[part] = sorted[max64((int64_t)((float)count * fraction) - 1, 0)];
    }
    return (struct host){found[HOST_CPU], found[HOST_MEMORY]};
}

void peak_feed(struct peak *peak, struct host used, int64_t now)
{
    for (enum host_part part = 0; part < N_HOST_PARTS; part++) {
        float *weights = peak->weights[part];
        float kept = (float)exp2((double)min64(peak->fed_at - now, 0) / kinds[part].half_life);
        for (size_t i = 0; i < PEAK_BUCKETS; i++)
            weights[i] = weights[i] * kept < FADED ? 0 : weights[i] * kept;
        double steps = log(fmax((double)host_part(used, part) / kinds[part].first_bucket, 1));
        weights[min64((int64_t)ceil(steps / log(GROWTH)), PEAK_BUCKETS - 1)]++;
    }
    peak->since = peak->since ? peak->since : now;
    peak->fed_at = now;
}

static int64_t estimate(const struct peak *peak, enum host_part part)
{
    double total = 0, below = 0;
    for (size_t i = 0; i < PEAK_BUCKETS; i++)
        total += peak->weights[part][i];
    for (size_t i = 0; total > 0 && i < PEAK_BUCKETS; i++) {
        below += peak->weights[part][i];
        if (below >= total * kinds[part].fraction)
            return (int64_t)(MARGIN * kinds[part].first_bucket * pow(GROWTH, (double)i));
    }
    return 0;
}

struct host peak_estimate(const struct peak *peak)
{
    return (struct host){estimate(peak, HOST_CPU), estimate(peak, HOST_MEMORY)};
}

/* The weights are text, "BUCKET:WEIGHT" in turn, which as a tree would take ten times the room. */
json_t *peak_encode(const struct peak *peak)
{
    AUTO(buf) text = {0};
    for (size_t i = 0; i < (size_t)N_HOST_PARTS * PEAK_BUCKETS; i++) {
        float weight = peak->weights[i / PEAK_BUCKETS][i % PEAK_BUCKETS];
        if (weight > 0)
            buf_printf(&text, "%s%zu:%g", text.length ? " " : "", i, weight);
    }
    return json_pack("{sI sI ss}", "since", (json_int_t)peak->since, "fed",
                     (json_int_t)peak->fed_at, "weights", buf_text(&text));
}

void peak_decode(struct peak *peak, const json_t *stored)
{
    *peak = (struct peak){.since = max64(json_int_at(stored, "since"), 0),
                          .fed_at = max64(json_int_at(stored, "fed"), 0)};
    char *end;
    for (const char *text = json_text_at(stored, "weights"); text; text = end) {
        unsigned long i = strtoul(text, &end, 10);
        if (*end != ':')
            return;
        float weight = strtof(end + 1, &end);
        if (i < (size_t)N_HOST_PARTS * PEAK_BUCKETS && weight > 0 && weight < 1e6F)
            peak->weights[i / PEAK_BUCKETS][i % PEAK_BUCKETS] = weight;
    }
}
