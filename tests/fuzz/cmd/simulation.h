/* For the targets that read a workload: whatever is accepted must also run and be reported. */
#pragma once

#include "cmd/simulate/report.h"
#include "fuzz.h"

static inline void fuzz_simulation(const struct workload *workload, const struct strings *notes)
{
    struct error err;
    struct replay_outcome outcome;
    AUTO(arrivals) arrivals = {0};
    AUTO(buf) out = {0};
    if (!workload->n_cards || arrivals_make(&arrivals, workload, 1, 0, &err) < 0)
        return;
    AUTO(team_outcome) teams = {.weight = 1};
    struct replay replay = {.workload = workload,
                            .teams = &teams,
                            .arrivals = &arrivals,
                            .policy.settings = fuzz_settings(),
                            .placements = &out};
    replay_run(&replay, &outcome);
    assert(outcome.figures.allocated <= outcome.figures.cards_used);
    struct simulation_report report = {
        .workload = workload,
        .notes = notes,
        .n_runs = 1,
        .results = {{"least-waste", .runs = &outcome, .teams = teams}},
        .n_results = 1};
    report_text(&report, &out);
    report_json(&report, &out);
    report_svg(&report, &out);
}
