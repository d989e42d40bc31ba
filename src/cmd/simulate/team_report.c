/* The figures of teams and of gangs, in both kinds of report. */
#include "cmd/simulate/report.h"

static bool is_timed(const struct simulation_report *report)
{
    return report->results[0].timed_runs;
}

/* Under a load, it can be that no pod is drawn at all. */
static struct team_figures figures_of(const struct policy_result *result, size_t team)
{
    if (!result->teams.teams)
        return (struct team_figures){0};
    return result->teams.teams[team];
}

static void add_headings(const struct simulation_report *report, const char *noun, struct buf *out)
{
    buf_printf(out, "%-*s  Cards asked  Allocated  %7s", report_policy_width(report), "Policy",
               noun);
    buf_printf(out, "%s  Taken back\n", is_timed(report) ? WAIT_HEADINGS : "  Left out");
}

static void add_cells(const struct simulation_report *report, const struct policy_result *result,
                      struct team_figures figures, struct buf *out)
{
    buf_printf(out, "%-*s  %11.1f  %9.1f", report_policy_width(report), result->policy,
               figures.demand, figures.allocated);
    if (is_timed(report))
        report_add_waits(&figures.waits, out);
    else
        buf_printf(out, "  %7.0f  %8.0f", figures.waits.pods, figures.waits.never_ran);
    buf_printf(out, "  %10.0f\n", figures.taken_back);
}

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

static void add_name(const char *name, int width, struct buf *out)
{
    AUTO_FREE char *shown = xstrdup(name);
    text_make_printable(shown);
    buf_printf(out, "%s%*s", shown, width + 2 - count_characters(shown), "");
}

static void add_team_table(const struct simulation_report *report, struct buf *out)
{
    const struct strings *teams = &report->workload->teams;
    int width = (int)strlen("Team");
    for (size_t team = 0; team < teams->count; team++)
        width = (int)max64(width, count_characters(teams->items[team]));
    buf_printf(out, "\n");
    add_name("Team", width, out);
    add_headings(report, "Pods", out);
    for (size_t team = 0; team < teams->count; team++) {
        for (size_t i = 0; i < report->n_results; i++) {
            add_name(teams->items[team], width, out);
            add_cells(report, &report->results[i], figures_of(&report->results[i], team), out);
        }
    }
}

void report_add_teams(const struct simulation_report *report, struct buf *out)
{
    if (report->workload->teams.count)
        add_team_table(report, out);
    if (!report->workload->n_gangs)
        return;
    buf_printf(out, "\n");
    add_headings(report, "Gangs", out);
    for (size_t i = 0; i < report->n_results; i++)
        add_cells(report, &report->results[i], report->results[i].teams.gangs, out);
}

static void set_count(json_t *object, const char *noun, const char *what, double count)
{
    AUTO_FREE char *key = xprintf("%s_%s", noun, what);
    report_set_number(object, key, count);
}

static json_t *figures_json(const struct simulation_report *report, const char *noun,
                            struct team_figures figures)
{
    json_t *object = json_object();
    report_set_number(object, "allocated_cards", figures.allocated);
    report_set_number(object, "demanded_cards", figures.demand);
    if (is_timed(report)) {
        report_set_waits(object, noun, &figures.waits);
    } else {
        set_count(object, noun, "offered", figures.waits.pods);
        set_count(object, noun, "placed", figures.waits.pods - figures.waits.never_ran);
    }
    set_count(object, noun, "taken_back", figures.taken_back);
    return object;
}

void report_set_teams(const struct simulation_report *report, const struct policy_result *result,
                      json_t *object)
{
    const struct strings *teams = &report->workload->teams;
    AUTO_JSON *rows = json_array();
    for (size_t team = 0; team < teams->count; team++) {
        json_t *row = json_object();
        json_object_set_new(row, "team", json_string(teams->items[team]));
        json_object_update_new(row, figures_json(report, "pods", figures_of(result, team)));
        json_array_append_new(rows, row);
    }
    if (teams->count)
        json_object_set(object, "teams", rows);
    if (report->workload->n_gangs)
        json_object_set_new(object, "gangs", figures_json(report, "gangs", result->teams.gangs));
}
