/*
 * When the pods of a timed run arrive, and how long each runs once it is placed. All times are
 * whole seconds. The list's own times give one timeline; a load gives another for each seed.
 */
#pragma once

#include "cmd/simulate/workload.h"

enum {
    DEFAULT_MAX_DURATION = 8 * 3600, /* under a load */
    DEFAULT_LOAD_HOURS = 24,
    MEAN_DURATION = 45 * 60, /* of the pods of a list that has no times */
};

struct timeline_options {
    int64_t load; /* the percentage of the cards that is asked for; 0 for the list's times */
    int64_t max_duration; /* FOREVER if there is no bound */
    int64_t hours;        /* that are measured under a load */
};

/* A zeroed struct is empty. */
struct timeline {
    struct timed_pod {
        uint32_t job, copy; /* copies of a job are numbered from 1 */
        struct job_times times;
    } * pods; /* in order of arrival */
    size_t count;
    int64_t from, to; /* the period that is measured */
    bool is_endless;  /* pods would go on arriving after `to`, so the run stops there */
    uint64_t seed;    /* 0 for the list's times */
};

/* Under a load, pods and whole gangs are drawn at random and arrive as a Poisson process. */
int timeline_make(struct timeline *timeline, const struct workload *workload,
                  const struct timeline_options *options, uint64_t seed, struct error *err);
void timeline_done(struct timeline *timeline);
