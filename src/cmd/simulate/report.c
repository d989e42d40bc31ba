#include "cmd/simulate/report.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

struct replay_outcome report_mean(const struct simulation_report *report,
                                  const struct policy_result *result)
{
    assert(report->n_runs > 0);
    struct replay_outcome mean = {0};
    double n = (double)report->n_runs;
    for (const struct replay_outcome *run = result->runs; run < result->runs + report->n_runs;
         run++) {
        mean.figures.arrived += run->figures.arrived / n;
        mean.figures.placed += run->figures.placed / n;
        mean.figures.demand += run->figures.demand / n;
        mean.figures.allocated += run->figures.allocated / n;
        mean.figures.cards_used += run->figures.cards_used / n;
        mean.figures.nodes_used += run->figures.nodes_used / n;
        mean.moved.moves += run->moved.moves / n;
        mean.moved.served += run->moved.served / n;
        mean.cpu_seconds += run->cpu_seconds / n;
        for (size_t i = 0; i <= CURVE_STEPS; i++)
            mean.curve[i] += run->curve[i] / n;
    }
    return mean;
}

double report_percent(const struct simulation_report *report, double cards)
{
    return 100 * cards / (double)report->workload->n_cards;
}

static const char *plural(double count)
{
    return round(count) == 1 ? "" : "s";
}

void report_add_cluster(const struct simulation_report *report, struct buf *out)
{
    const struct workload *workload = report->workload;
    buf_printf(out, "Cluster: %zu node%s with %zu card%s\n", workload->n_nodes,
               plural((double)workload->n_nodes), workload->n_cards,
               plural((double)workload->n_cards));
}

void report_add_moves(const struct policy_result *result, struct move_figures moved,
                      struct buf *out)
{
    if (result->moves_pods)
        buf_printf(out, "%s makes %.0f move%s, to let in %.0f waiting pod%s.\n", result->policy,
                   moved.moves, plural(moved.moves), moved.served, plural(moved.served));
}

void report_set_moves(const struct policy_result *result, struct move_figures moved, json_t *object)
{
    if (!result->moves_pods)
        return;
    json_object_set_new(object, "moves", report_number_json(moved.moves));
    json_object_set_new(object, "pods_let_in", report_number_json(moved.served));
}

static void add_inputs(const struct simulation_report *report, struct buf *out)
{
    const struct workload *workload = report->workload;
    struct usage_figures mean = report_mean(report, report->results).figures;
    report_add_cluster(report, out);
    buf_printf(out, "Pods:    %.0f, asking for %.1f cards (%.0f%% of the cluster)\n", mean.arrived,
               mean.demand, report_percent(report, mean.demand));
    if (report->n_runs > 1)
        buf_printf(out,
                   "Order:   shuffled; figures are the means of seeds %" PRIu64 " to %" PRIu64 "\n",
                   report->first_seed, report->first_seed + report->n_runs - 1);
    else if (report->first_seed)
        buf_printf(out, "Order:   shuffled with seed %" PRIu64 "\n", report->first_seed);
    else if (workload->is_dump)
        buf_printf(out, "Order:   as in the file, waiting pods last\n");
    else
        buf_printf(out, "Order:   as in the file\n");
}

static void add_row(const struct simulation_report *report, int width, const char *name,
                    const struct usage_figures *figures, struct buf *out)
{
    buf_printf(out, "%-*s  %12.2f%%  %11.0f  %8.0f  %12.0f  %12.0f", width, name,
               report_percent(report, figures->allocated), figures->placed,
               rint(figures->arrived) - rint(figures->placed), figures->cards_used,
               figures->nodes_used);
}

static void add_range(const struct simulation_report *report, const struct policy_result *result,
                      struct buf *out)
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
    else if (more > 0)
        buf_printf(out, "%.0f more %s%s%s", more, noun, plural(more), end);
    else
        buf_printf(out, "%.0f fewer %s%s%s", -more, noun, plural(-more), end);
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

int report_policy_width(const struct simulation_report *report)
{
    int64_t width = (int64_t)strlen("Policy");
    for (size_t i = 0; i < report->n_results; i++)
        width = max64(width, (int64_t)strlen(report->results[i].policy));
    return (int)width;
}

static void add_table(const struct simulation_report *report, struct buf *out)
{
    const struct workload *workload = report->workload;
    const struct policy_result *first = report->results, *end = first + report->n_results;
    int width = report_policy_width(report);
    buf_printf(out, "\n%-*s  GPU allocated  Pods placed  Left out  Cards in use  Nodes in use%s\n",
               width, "Policy", report->n_runs > 1 ? "  Worst to best run" : "");
    if (workload->is_dump) {
        add_row(report, width, "today", &workload->today, out);
        buf_printf(out, "\n");
    }
    for (const struct policy_result *result = first; result < end; result++) {
        struct replay_outcome mean = report_mean(report, result);
        add_row(report, width, result->policy, &mean.figures, out);
        if (report->n_runs > 1)
            add_range(report, result, out);
        buf_printf(out, "\n");
    }
}

void report_text(const struct simulation_report *report, struct buf *out)
{
    const struct workload *workload = report->workload;
    const struct policy_result *first = report->results, *end = first + report->n_results;
    add_inputs(report, out);
    add_table(report, out);
    report_add_teams(report, out);
    buf_printf(out,
               "\nGPU allocated is the part of all cards that the placed pods hold at the end.\n");
    struct replay_outcome ours = report_mean(report, first);
    if (workload->is_dump && !report->inflate)
        add_comparison(first->policy, &ours.figures, "today", &workload->today, out);
    for (const struct policy_result *other = first + 1; other < end; other++) {
        struct replay_outcome theirs = report_mean(report, other);
        add_comparison(first->policy, &ours.figures, other->policy, &theirs.figures, out);
    }
    for (const struct policy_result *result = first; result < end; result++)
        report_add_moves(result, report_mean(report, result).moved, out);
    if (workload->is_dump && !has_shares(workload))
        buf_printf(out, "Every pod asks for whole cards. Cards are saved once pods ask for parts "
                        "of them; try --share 50.\n");
    for (size_t i = 0; i < report->notes->count; i++)
        buf_printf(out, "Note: %s\n", report->notes->items[i]);
}

json_t *report_number_json(double number)
{
    double rounded = round(number * 1e6) / 1e6;
    if (rounded == round(rounded))
        return json_integer((json_int_t)rounded);
    return json_real(rounded);
}

void report_set_number(json_t *object, const char *key, double number)
{
    json_object_set_new(object, key, report_number_json(number));
}

static json_t *figures_json(const struct simulation_report *report,
                            const struct usage_figures *figures)
{
    const struct {
        const char *key;
        double value;
    } fields[] = {
        {"allocation_percent", report_percent(report, figures->allocated)},
        {"allocated_cards", figures->allocated},
        {"demanded_cards", figures->demand},
        {"pods_offered", figures->arrived},
        {"pods_placed", figures->placed},
        {"cards_in_use", figures->cards_used},
        {"nodes_in_use", figures->nodes_used},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < LENGTH(fields); i++)
        json_object_set_new(object, fields[i].key, report_number_json(fields[i].value));
    return object;
}

json_t *report_run_json(const struct simulation_report *report, size_t run, double cpu_seconds)
{
    json_t *seed = json_null();
    if (report->first_seed)
        seed = json_integer((json_int_t)report->first_seed + (json_int_t)run);
    return json_pack("{so sf}", "seed", seed, "cpu_seconds", cpu_seconds);
}

static json_t *result_json(const struct simulation_report *report,
                           const struct policy_result *result)
{
    json_t *runs = json_array();
    for (size_t i = 0; i < report->n_runs; i++) {
        json_t *run = report_run_json(report, i, result->runs[i].cpu_seconds);
        json_object_update_new(run, figures_json(report, &result->runs[i].figures));
        report_set_moves(result, result->runs[i].moved, run);
        json_array_append_new(runs, run);
    }
    struct replay_outcome mean = report_mean(report, result);
    json_t *object = json_pack("{ss}", "policy", result->policy);
    json_object_update_new(object, figures_json(report, &mean.figures));
    report_set_moves(result, mean.moved, object);
    report_set_teams(report, result, object);
    json_object_set_new(object, "runs", runs);
    return object;
}

void report_write_json(const struct simulation_report *report, json_t *figures, struct buf *out)
{
    const struct workload *workload = report->workload;
    json_t *notes = json_array();
    for (size_t i = 0; i < report->notes->count; i++)
        json_array_append_new(notes, json_string(report->notes->items[i]));
    AUTO_JSON *all = json_pack("{sI sI}", "nodes", (json_int_t)workload->n_nodes, "cards",
                               (json_int_t)workload->n_cards);
    json_object_update_new(all, figures);
    json_object_set_new(all, "notes", notes);
    AUTO_FREE char *text = json_dumps(all, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    buf_printf(out, "%s\n", text);
}

void report_json(const struct simulation_report *report, struct buf *out)
{
    json_t *figures = json_object(), *results = json_array();
    for (size_t i = 0; i < report->n_results; i++)
        json_array_append_new(results, result_json(report, &report->results[i]));
    if (report->inflate)
        json_object_set_new(figures, "inflate", json_real(report->inflate));
    if (report->workload->is_dump)
        json_object_set_new(figures, "today", figures_json(report, &report->workload->today));
    json_object_set_new(figures, "policies", results);
    report_write_json(report, figures, out);
}
