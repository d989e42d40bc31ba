/* The results of timed runs, as text and as JSON. */
#include <inttypes.h>

#include "cmd/simulate/report.h"

static const char *const size_names[N_POD_SIZES] = {
    [SIZE_NO_CARD] = "no card", [SIZE_PART] = "part of a card", [SIZE_ONE] = "1 card",
    [SIZE_TWO] = "2-3 cards",   [SIZE_FOUR] = "4-7 cards",      [SIZE_EIGHT] = "8+ cards",
};

struct timed_outcome timed_report_mean(const struct simulation_report *report,
                                       const struct policy_result *result)
{
    struct timed_outcome mean = {0};
    double weight = 1 / (double)report->n_runs;
    for (size_t r = 0; r < report->n_runs; r++) {
        const struct timed_outcome *run = &result->timed_runs[r];
        mean.allocated += weight * run->allocated;
        mean.moved.moves += weight * run->moved.moves;
        mean.moved.served += weight * run->moved.served;
        mean.demand += weight * run->demand;
        for (size_t i = 0; i < TIME_STEPS; i++) {
            mean.allocated_curve[i] += weight * run->allocated_curve[i];
            mean.waiting_curve[i] += weight * run->waiting_curve[i];
        }
        wait_figures_add(&mean.all, &run->all, weight);
        for (size_t i = 0; i < N_POD_SIZES; i++)
            wait_figures_add(&mean.by_size[i], &run->by_size[i], weight);
    }
    return mean;
}

static double ratio(double part, double all)
{
    if (all > 0)
        return part / all;
    return 0;
}

static char *duration_text(double seconds)
{
    if (seconds < 120)
        return xprintf("%.0f s", seconds);
    if (seconds < 2 * 3600)
        return xprintf("%.0f min", seconds / 60);
    if (seconds < 72 * 3600)
        return xprintf("%.1f h", seconds / 3600);
    return xprintf("%.1f d", seconds / 86400);
}

static void add_inputs(const struct simulation_report *report, const struct timed_outcome *mean,
                       struct buf *out)
{
    AUTO_FREE char *period = duration_text((double)(report->to - report->from));
    AUTO_FREE char *warm_up = duration_text((double)report->from);
    report_add_cluster(report, out);
    buf_printf(out,
               "Pods:    %.0f in %s, asking for %.1f cards on average (%.0f%% of the cluster)\n",
               mean->all.pods, period, mean->demand, report_percent(report, mean->demand));
    if (!report->timing.load) {
        buf_printf(out, "Times:   as in the file\n");
        return;
    }
    buf_printf(out, "Times:   random, at %" PRId64 "%% load, after a warm-up of %s; ",
               report->timing.load, warm_up);
    if (report->n_runs > 1)
        buf_printf(out, "figures are the means of seeds %" PRIu64 " to %" PRIu64 "\n",
                   report->first_seed, report->first_seed + report->n_runs - 1);
    else
        buf_printf(out, "seed %" PRIu64 "\n", report->first_seed);
}

static void add_allocation_row(const struct simulation_report *report,
                               const struct timed_outcome *mean, struct buf *out)
{
    enum { PER_TENTH = TIME_STEPS / 10 };
    buf_printf(out, "  %12.2f%% ", report_percent(report, mean->allocated));
    for (size_t first = 0; first < TIME_STEPS; first += PER_TENTH) {
        double sum = 0;
        for (size_t i = first; i < first + PER_TENTH; i++)
            sum += mean->allocated_curve[i];
        buf_printf(out, " %3.0f", report_percent(report, sum / PER_TENTH));
    }
    buf_printf(out, "\n");
}

void report_add_waits(const struct wait_figures *waits, struct buf *out)
{
    AUTO_FREE char *mean = duration_text(ratio(waits->total, waits->n_timed));
    AUTO_FREE char *longest = duration_text(waits->longest);
    if (!waits->n_timed) {
        set_string(&mean, "-");
        set_string(&longest, "-");
    }
    buf_printf(out, "  %7.0f  %5.1f%%  %9s  %8s  %9.0f", waits->pods,
               100 * ratio(waits->waited, waits->pods), mean, longest, waits->never_ran);
}

void timed_report_text(const struct simulation_report *report, struct buf *out)
{
    struct timed_outcome means[MAX_POLICIES] = {0};
    int width = report_policy_width(report);
    for (size_t i = 0; i < report->n_results; i++)
        means[i] = timed_report_mean(report, &report->results[i]);
    add_inputs(report, means, out);
    buf_printf(out, "\n%-*s  GPU allocated  In each tenth of the time (%%)\n", width, "Policy");
    for (size_t i = 0; i < report->n_results; i++) {
        buf_printf(out, "%-*s", width, report->results[i].policy);
        add_allocation_row(report, &means[i], out);
    }
    buf_printf(out, "\n%-14s  %-*s     Pods" WAIT_HEADINGS "\n", "Pod size", width, "Policy");
    for (size_t size = 0; size < N_POD_SIZES; size++) {
        for (size_t i = 0; i < report->n_results && means[i].by_size[size].pods > 0; i++) {
            buf_printf(out, "%-14s  %-*s", size_names[size], width, report->results[i].policy);
            report_add_waits(&means[i].by_size[size], out);
            buf_printf(out, "\n");
        }
    }
    report_add_teams(report, out);
    buf_printf(out,
               "\nGPU allocated is the part of all cards that pods hold, as a mean over time.\n");
    for (size_t i = 0; i < report->n_results; i++)
        report_add_moves(&report->results[i], means[i].moved, out);
    if (report->timing.load)
        buf_printf(out, "A pod that never ran counts with its wait until the end. If there are "
                        "many, the load is\nmore than the policy can serve, and waits grow with "
                        "--hours.\n");
    for (size_t i = 0; i < report->notes->count; i++)
        buf_printf(out, "Note: %s\n", report->notes->items[i]);
}

void report_set_waits(json_t *object, const char *noun, const struct wait_figures *waits)
{
    AUTO_FREE char *all = xprintf("%s_offered", noun);
    AUTO_FREE char *never_ran = xprintf("%s_never_ran", noun);
    report_set_number(object, all, waits->pods);
    report_set_number(object, never_ran, waits->never_ran);
    report_set_number(object, "waited_percent", 100 * ratio(waits->waited, waits->pods));
    report_set_number(object, "mean_wait_seconds", ratio(waits->total, waits->n_timed));
    report_set_number(object, "longest_wait_seconds", waits->longest);
}

static void set_figures(const struct simulation_report *report, json_t *object,
                        const struct timed_outcome *outcome)
{
    report_set_number(object, "allocation_percent", report_percent(report, outcome->allocated));
    report_set_number(object, "allocated_cards", outcome->allocated);
    report_set_number(object, "demanded_cards", outcome->demand);
    report_set_waits(object, "pods", &outcome->all);
    json_t *sizes = json_array();
    for (size_t size = 0; size < N_POD_SIZES; size++) {
        if (outcome->by_size[size].pods > 0) {
            json_t *row = json_pack("{ss}", "size", size_names[size]);
            report_set_waits(row, "pods", &outcome->by_size[size]);
            json_array_append_new(sizes, row);
        }
    }
    json_object_set_new(object, "sizes", sizes);
}

static json_t *curves_json(const struct simulation_report *report, const struct timed_outcome *mean)
{
    json_t *steps = json_array();
    double length = (double)(report->to - report->from) / TIME_STEPS;
    for (size_t i = 0; i < TIME_STEPS; i++) {
        json_t *step = json_object();
        report_set_number(step, "from_seconds", (double)report->from + (double)i * length);
        report_set_number(step, "allocation_percent",
                          report_percent(report, mean->allocated_curve[i]));
        report_set_number(step, "pods_waiting", mean->waiting_curve[i]);
        json_array_append_new(steps, step);
    }
    return steps;
}

static json_t *result_json(const struct simulation_report *report,
                           const struct policy_result *result)
{
    json_t *runs = json_array();
    for (size_t i = 0; i < report->n_runs; i++) {
        json_t *run = report_run_json(report, i, result->timed_runs[i].cpu_seconds);
        set_figures(report, run, &result->timed_runs[i]);
        report_set_moves(result, result->timed_runs[i].moved, run);
        json_array_append_new(runs, run);
    }
    struct timed_outcome mean = timed_report_mean(report, result);
    json_t *object = json_pack("{ss}", "policy", result->policy);
    set_figures(report, object, &mean);
    report_set_moves(result, mean.moved, object);
    report_set_teams(report, result, object);
    json_object_set_new(object, "over_time", curves_json(report, &mean));
    json_object_set_new(object, "runs", runs);
    return object;
}

void timed_report_json(const struct simulation_report *report, struct buf *out)
{
    json_t *figures = json_object(), *results = json_array();
    if (report->timing.load)
        report_set_number(figures, "load_percent", (double)report->timing.load);
    report_set_number(figures, "from_seconds", (double)report->from);
    report_set_number(figures, "to_seconds", (double)report->to);
    for (size_t i = 0; i < report->n_results; i++)
        json_array_append_new(results, result_json(report, &report->results[i]));
    json_object_set_new(figures, "policies", results);
    report_write_json(report, figures, out);
}
