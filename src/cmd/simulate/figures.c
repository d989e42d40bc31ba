#include "cmd/simulate/figures.h"

#include <math.h>

void wait_figures_add(struct wait_figures *sum, const struct wait_figures *more, double weight)
{
    sum->pods += weight * more->pods;
    sum->waited += weight * more->waited;
    sum->never_ran += weight * more->never_ran;
    sum->n_timed += weight * more->n_timed;
    sum->total += weight * more->total;
    sum->longest = fmax(sum->longest, more->longest);
}

static void add_figures(struct team_figures *sum, struct team_figures more, double weight)
{
    sum->demand += weight * more.demand;
    sum->allocated += weight * more.allocated;
    sum->taken_back += weight * more.taken_back;
    wait_figures_add(&sum->waits, &more.waits, weight);
}

void team_outcome_done(struct team_outcome *outcome)
{
    free(outcome->teams);
}

void team_outcome_add_pod(struct team_outcome *outcome, const struct workload *workload, size_t job,
                          struct team_figures figures)
{
    if (!workload->teams.count)
        return;
    if (!outcome->teams)
        outcome->teams = xcalloc(workload->teams.count, sizeof *outcome->teams);
    add_figures(&outcome->teams[workload->jobs[job].team], figures, outcome->weight);
}

void team_outcome_add_gang(struct team_outcome *outcome, struct team_figures figures)
{
    add_figures(&outcome->gangs, figures, outcome->weight);
}
