#include "cmd/simulate/quotas.h"
#include "cmd/simulate/tables.h"
#include "simulation.h"

/* Runs the list by its own times, with both baselines. */
static void fuzz_timed(struct workload *workload)
{
    struct error err;
    struct timed_outcome outcome;
    AUTO(timeline) timeline = {0};
    AUTO(buf) out = {0};
    struct simulation_report report = {.workload = workload,
                                       .notes = &(struct strings){0},
                                       .n_runs = 1,
                                       .results = {{"fgd", .timed_runs = &outcome}},
                                       .n_results = 1,
                                       .timing.max_duration = FOREVER};
    if (timeline_make(&timeline, workload, &report.timing, 0, &err) < 0)
        return;
    workload->signatures = workload_signatures(workload, true, &workload->n_signatures);
    AUTO(team_outcome) teams = {.weight = 1};
    bool uses_fgd = workload->n_jobs % 2 && !workload_has_team_rules(workload);
    struct replay replay = {.workload = workload,
                            .teams = &teams,
                            .policy = {fuzz_settings(), .uses_fgd = uses_fgd,
                                       .uses_default_scheduler = true,
                                       .holds_room = workload->n_jobs % 2 == 0},
                            .placements = &out};
    timed_run(&replay, &timeline, &outcome);
    assert(outcome.allocated <= (double)workload->n_cards + 1e-6);
    report.results[0].teams = teams;
    report.from = timeline.from;
    report.to = timeline.to;
    timed_report_text(&report, &out);
    timed_report_json(&report, &out);
    timed_report_svg(&report, &out);
}

static int read_quotas(struct workload *workload, const uint8_t *data, size_t size)
{
    struct error err;
    AUTO(strings) notes = {0};
    FILE *file = fmemopen((void *)data, size, "r");
    int result = quotas_read(workload, file, "quotas", fuzz_settings(), &notes, &err);
    fclose(file);
    return result;
}

/* The input is the table of nodes, a form feed, the table of pods, and maybe a bell and quotas. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *bell = memchr(data, '\a', size), *end = data + size;
    if (bell)
        size = (size_t)(bell - data);
    const uint8_t *form_feed = memchr(data, '\f', size);
    size_t first = form_feed ? (size_t)(form_feed - data) : size;
    AUTO(buf) nodes = {0};
    AUTO(buf) pods = {0};
    AUTO(workload) workload = {0};
    struct error err;
    buf_add(&nodes, data, first);
    if (form_feed)
        buf_add(&pods, form_feed + 1, size - first - 1);
    if (bell && bell + 1 < end && read_quotas(&workload, bell + 1, (size_t)(end - bell - 1)) < 0)
        return 0;
    if (tables_read_nodes(&workload, "nodes", &nodes, &err) < 0 ||
        tables_read_pods(&workload, "pods", &pods, TIMES_OPTIONAL, &err) < 0)
        return 0;
    AUTO(strings) notes = {0};
    quotas_note_mismatches(&workload, &notes);
    fuzz_simulation(&workload, &notes);
    if (workload.times && workload.n_cards)
        fuzz_timed(&workload);
    return 0;
}
