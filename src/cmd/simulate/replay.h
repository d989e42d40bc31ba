/* Places pods on an empty cluster, one by one, with control's own ledger and scheduling cycle. */
#pragma once

#include "cmd/simulate/figures.h"
#include "cmd/simulate/moves.h"

enum { CURVE_STEPS = 200 };

/* The pods of one run, in order. Copies of a job are numbered from 1. */
struct arrivals {
    struct arrival {
        uint32_t job, copy;
    } * items;
    size_t count;
    double demand; /* in cards */
    uint64_t seed; /* it also shuffles the nodes */
};

/*
 * Seed 0 keeps the workload's order; any other shuffles it. With `inflate` above 0, random pods are
 * then dropped, or random copies appended, until the demand is that many times the cluster. The
 * members of a gang stay together, where the first of them is.
 */
int arrivals_make(struct arrivals *arrivals, const struct workload *workload, uint64_t seed,
                  double inflate, struct error *err);
void arrivals_done(struct arrivals *arrivals);

struct replay_outcome {
    struct usage_figures figures;
    double curve[CURVE_STEPS + 1]; /* cards allocated, at even steps of the demand that arrives */
    struct move_figures moved;
    double cpu_seconds;
};

struct replay {
    const struct workload *workload;
    const struct arrivals *arrivals;
    struct simulated_policy policy;
    struct move_options moves;
    struct team_outcome *teams; /* gets this run's figures added */
    struct buf *placements;     /* gets a CSV row for each pod; may be NULL */
    void (*progress)(void *arg, double part_done);
    void *arg;
};

void replay_run(const struct replay *replay, struct replay_outcome *ret);
