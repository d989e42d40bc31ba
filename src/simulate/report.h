/* The results of a simulation, for people, for programs and as a picture. */
#pragma once

#include "simulate/replay.h"

enum { MAX_POLICIES = 8 };

/* One policy's runs. */
struct result {
    const char *policy;
    struct outcome *runs; /* one for each seed */
};

struct report {
    const struct workload *workload;
    const struct strings *notes;
    double inflate;      /* 0 if none */
    uint64_t first_seed; /* 0 for one run in the order of the file */
    size_t n_runs;
    struct result results[MAX_POLICIES];
    size_t n_results;
};

struct outcome report_mean(const struct report *report, const struct result *result);

/* An amount of cards, as a percentage of the cluster's. */
double report_percent(const struct report *report, double cards);

void report_text(const struct report *report, struct buf *out);
void report_json(const struct report *report, struct buf *out);

/* Allocation against arrived demand. */
void report_svg(const struct report *report, struct buf *out);
