/* For the targets that read a workload: whatever is accepted must also run and be reported. */
#pragma once

#include "fuzz.h"
#include "simulate/report.h"

static inline void fuzz_simulation(const struct workload *workload, const struct strings *notes)
{
    struct error err;
    struct outcome outcome;
    AUTO(arrivals) arrivals = {0};
    AUTO(buf) out = {0};
    if (!workload->n_cards || arrivals_make(&arrivals, workload, 1, 0, &err) < 0)
        return;
    replay_run(&(struct replay){workload, &arrivals, fuzz_settings(), &out, NULL, NULL}, &outcome);
    assert(outcome.figures.allocated <= outcome.figures.cards_used);
    struct report report = {.workload = workload,
                            .notes = notes,
                            .n_runs = 1,
                            .results = {{"least-waste", &outcome}},
                            .n_results = 1};
    report_text(&report, &out);
    report_json(&report, &out);
    report_svg(&report, &out);
}
