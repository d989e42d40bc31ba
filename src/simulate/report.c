#include "simulate/report.h"

#include <inttypes.h>
#include <math.h>

struct outcome report_mean(const struct report *report, const struct result *result)
{
    struct outcome mean = {0};
    double n = (double)report->n_runs;
    for (const struct outcome *run = result->runs; run < result->runs + report->n_runs; run++) {
        mean.figures.offered += run->figures.offered / n;
        mean.figures.placed += run->figures.placed / n;
        mean.figures.demand += run->figures.demand / n;
        mean.figures.allocated += run->figures.allocated / n;
        mean.figures.cards_used += run->figures.cards_used / n;
        mean.figures.nodes_used += run->figures.nodes_used / n;
        mean.cpu_seconds += run->cpu_seconds / n;
        for (size_t i = 0; i <= CURVE_STEPS; i++)
            mean.curve[i] += run->curve[i] / n;
    }
    return mean;
}

double report_percent(const struct report *report, double cards)
{
    return 100 * cards / (double)report->workload->n_cards;
}

static const char *plural(double count)
{
    return round(count) == 1 ? "" : "s";
}

static void add_setting(const struct report *report, struct buf *out)
{
    const struct workload *workload = report->workload;
    struct usage_figures mean = report_mean(report, report->results).figures;
    buf_printf(out, "Cluster: %zu node%s with %zu card%s\n", workload->n_machines,
               plural((double)workload->n_machines), workload->n_cards,
               plural((double)workload->n_cards));
    buf_printf(out, "Pods:    %.0f, asking for %.1f cards (%.0f%% of the cluster)\n", mean.offered,
               mean.demand, report_percent(report, mean.demand));
    if (report->n_runs > 1)
        buf_printf(out,
                   "Order:   shuffled; figures are the means of seeds %" PRIu64 " to %" PRIu64 "\n",
                   report->first_seed, report->first_seed + report->n_runs - 1);
    else if (report->first_seed)
        buf_printf(out, "Order:   shuffled with seed %" PRIu64 "\n", report->first_seed);
    else
        buf_printf(out, "Order:   as in the file%s\n",
                   workload->is_dump ? ", waiting pods last" : "");
}

static void add_row(const struct report *report, int width, const char *name,
                    const struct usage_figures *figures, struct buf *out)
{
    buf_printf(out, "%-*s  %12.2f%%  %11.0f  %8.0f  %12.0f  %12.0f", width, name,
               report_percent(report, figures->allocated), figures->placed,
               rint(figures->offered) - rint(figures->placed), figures->cards_used,
               figures->nodes_used);
}

static void add_range(const struct report *report, const struct result *result, struct buf *out)
{
    double least = INFINITY, most = 0;
    for (size_t i = 0; i < report->n_runs; i++) {
        least = fmin(least, result->runs[i].figures.allocated);
        most = fmax(most, result->runs[i].figures.allocated);
    }
    buf_printf(out, "  %.2f to %.2f%%", report_percent(report, least),
               report_percent(report, most));
}

static void add_difference(struct buf *out, double more, const char *noun, const char *end)
{
    if (fabs(more) < 0.5)
        buf_printf(out, "as many %ss%s", noun, end);
    else
        buf_printf(out, "%.0f %s %s%s%s", fabs(more), more > 0 ? "more" : "fewer", noun,
                   plural(fabs(more)), end);
}

static void add_comparison(const char *name, const struct usage_figures *ours, const char *other,
                           const struct usage_figures *theirs, struct buf *out)
{
    double gain = ours->allocated - theirs->allocated;
    buf_printf(out, "Against %s, %s ", other, name);
    if (fabs(gain) >= 0.05)
        buf_printf(out, "allocates %.1f cards' worth %s, and ", fabs(gain),
                   gain > 0 ? "more" : "less");
    buf_printf(out, "runs ");
    add_difference(out, rint(ours->placed) - rint(theirs->placed), "pod", " on ");
    add_difference(out, rint(ours->cards_used) - rint(theirs->cards_used), "card", " and ");
    add_difference(out, rint(ours->nodes_used) - rint(theirs->nodes_used), "node", ".\n");
}

static bool has_shares(const struct workload *workload)
{
    for (size_t j = 0; j < workload->n_jobs; j++)
        for (size_t i = 0; i < workload->jobs[j].pod->n_requests; i++)
            if (workload->jobs[j].pod->requests[i].percent < 100)
                return true;
    return false;
}

void report_text(const struct report *report, struct buf *out)
{
    const struct workload *workload = report->workload;
    const struct result *first = report->results, *end = first + report->n_results;
    int width = (int)strlen("Policy");
    for (const struct result *result = first; result < end; result++)
        width = (int)max64(width, (int64_t)strlen(result->policy));
    add_setting(report, out);
    buf_printf(out, "\n%-*s  GPU allocated  Pods placed  Left out  Cards in use  Nodes in use%s\n",
               width, "Policy", report->n_runs > 1 ? "  Worst to best run" : "");
    if (workload->is_dump) {
        add_row(report, width, "today", &workload->today, out);
        buf_printf(out, "\n");
    }
    for (const struct result *result = first; result < end; result++) {
        struct outcome mean = report_mean(report, result);
        add_row(report, width, result->policy, &mean.figures, out);
        if (report->n_runs > 1)
            add_range(report, result, out);
        buf_printf(out, "\n");
    }

    buf_printf(out,
               "\nGPU allocated is the part of all cards that the placed pods hold at the end.\n");
    struct outcome ours = report_mean(report, first);
    if (workload->is_dump && !report->inflate)
        add_comparison(first->policy, &ours.figures, "today", &workload->today, out);
    for (const struct result *other = first + 1; other < end; other++) {
        struct outcome theirs = report_mean(report, other);
        add_comparison(first->policy, &ours.figures, other->policy, &theirs.figures, out);
    }
    if (workload->is_dump && !has_shares(workload))
        buf_printf(out, "Every pod asks for whole cards. Cards are saved once pods ask for parts "
                        "of them; try --share 50.\n");
    for (size_t i = 0; i < report->notes->count; i++)
        buf_printf(out, "Note: %s\n", report->notes->items[i]);
}

static json_t *figures_json(const struct report *report, const struct usage_figures *figures)
{
    const struct {
        const char *key;
        double value;
    } fields[] = {
        {"allocation_percent", report_percent(report, figures->allocated)},
        {"allocated_cards", figures->allocated},
        {"demanded_cards", figures->demand},
        {"pods_offered", figures->offered},
        {"pods_placed", figures->placed},
        {"cards_in_use", figures->cards_used},
        {"nodes_in_use", figures->nodes_used},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < LENGTH(fields); i++) {
        double value = round(fields[i].value * 1e6) / 1e6;
        json_object_set_new(object, fields[i].key,
                            value == round(value) ? json_integer((json_int_t)value)
                                                  : json_real(value));
    }
    return object;
}

static json_t *result_json(const struct report *report, const struct result *result)
{
    json_t *runs = json_array();
    for (size_t i = 0; i < report->n_runs; i++) {
        json_t *run = json_pack("{so sf}", "seed",
                                report->first_seed
                                    ? json_integer((json_int_t)report->first_seed + (json_int_t)i)
                                    : json_null(),
                                "cpu_seconds", result->runs[i].cpu_seconds);
        json_object_update_new(run, figures_json(report, &result->runs[i].figures));
        json_array_append_new(runs, run);
    }
    struct outcome mean = report_mean(report, result);
    json_t *object = json_pack("{ss}", "policy", result->policy);
    json_object_update_new(object, figures_json(report, &mean.figures));
    json_object_set_new(object, "runs", runs);
    return object;
}

void report_json(const struct report *report, struct buf *out)
{
    const struct workload *workload = report->workload;
    json_t *results = json_array(), *notes = json_array();
    for (size_t i = 0; i < report->n_results; i++)
        json_array_append_new(results, result_json(report, &report->results[i]));
    for (size_t i = 0; i < report->notes->count; i++)
        json_array_append_new(notes, json_string(report->notes->items[i]));
    AUTO_JSON *all = json_pack("{sI sI so* so* so so}", "nodes", (json_int_t)workload->n_machines,
                               "cards", (json_int_t)workload->n_cards, "inflate",
                               report->inflate ? json_real(report->inflate) : NULL, "today",
                               workload->is_dump ? figures_json(report, &workload->today) : NULL,
                               "policies", results, "notes", notes);
    AUTO_FREE char *text = json_dumps(all, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    buf_printf(out, "%s\n", text);
}
