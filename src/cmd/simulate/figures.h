/* Figures that both kinds of run give: of waits, and of teams and gangs. */
#pragma once

#include "cmd/simulate/workload.h"

/* Of the pods that arrive in the measured period. */
struct wait_figures {
    double pods;
    double waited; /* did not start in the second of their arrival */
    double never_ran;
    double n_timed, total, longest; /* the waits whose length is counted, and their seconds */
};

/* Of one team's pods; or of all gangs, where each gang counts as one pod. */
struct team_figures {
    double demand, allocated; /* in cards: at the end, or as means over the measured period */
    double taken_back;
    struct wait_figures waits; /* where no time passes, a pod that is left out never ran */
};

/* Summed over a policy's runs, each with the same weight. */
struct team_outcome {
    struct team_figures *teams; /* one for each of the workload's */
    struct team_figures gangs;
    double weight;
};

void team_outcome_done(struct team_outcome *outcome);

/* Adds `more`, of which all but the longest wait counts `weight` times. */
void wait_figures_add(struct wait_figures *sum, const struct wait_figures *more, double weight);

/* Adds one pod's figures to its team's. It does nothing if the workload has no teams. */
void team_outcome_add_pod(struct team_outcome *outcome, const struct workload *workload, size_t job,
                          struct team_figures figures);
void team_outcome_add_gang(struct team_outcome *outcome, struct team_figures figures);
