/* Past use of processors and memory: recent samples, and a fading record of days. */
#pragma once

#include "model/site.h"

/* A zeroed struct is empty. Times are in milliseconds. */
struct series {
    struct reading {
        int64_t at;
        struct host used;
    } * items; /* the oldest first */
    size_t count;
};

/* Also drops what is older than `keep`, or past a few thousand samples. */
void series_add(struct series *series, int64_t at, struct host used, int64_t keep);
void series_done(struct series *series);

/* Of the samples after `since`. False if there are none. */
bool series_mean(const struct series *series, int64_t since, struct host *ret);

/* There must be a sample after `since`. */
struct host series_percentile(const struct series *series, int64_t since, float fraction);

enum { PEAK_BUCKETS = 288 };

/* Histograms whose buckets grow by 5%. A zeroed struct is empty. Times are Unix times. */
struct peak {
    float weights[N_HOST_PARTS][PEAK_BUCKETS];
    int64_t since, fed_at;
};

void peak_feed(struct peak *peak, struct host used, int64_t now);

/* A tenth above the 95th percentile of CPU and the 98th of memory. */
struct host peak_estimate(const struct peak *peak);

/* The stored form. Whatever makes no sense in it is left out. */
json_t *peak_encode(const struct peak *peak);
void peak_decode(struct peak *peak, const json_t *stored);
