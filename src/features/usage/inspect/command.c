/* `kerf usage`. */
#include "features/usage/inspect/command.h"

#include <stdio.h>

#include "features/usage/inspect/print.h"
#include "inspect/command_line.h"
#include "inspect/query.h"
#include "inspect/usage.h"

/* Static, since its watches last as long as the process. */
static struct cluster cluster;
static struct cluster_options options;

/* Seventeen digits, which jansson prints by default, would show 0.1 as 0.10000000000000001. */
static void print_json(const json_t *report, UNUSED bool colour, struct buf *out)
{
    AUTO_FREE char *text =
        json_dumps(report, JSON_ENSURE_ASCII | JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    buf_printf(out, "%s\n", text);
}

/* NULL for a format that there is not. */
static report_print_fn *printer_of(const char *format)
{
    if (!format || streq(format, "text"))
        return usage_print_table;
    if (streq(format, "json"))
        return print_json;
    if (streq(format, "csv"))
        return usage_print_csv;
    return NULL;
}

static void print_warnings(const json_t *report)
{
    for_each_json (warning, json_at(report, "warnings")) {
        AUTO_FREE char *text = xstrdup(text_or(json_string_value(warning), ""));
        text_make_printable(text);
        fprintf(stderr, "kerf usage: %s\n", text);
    }
}

static int command_usage(int argc, char **argv, struct error *err)
{
    struct usage_query query = {0};
    const char *days = NULL;
    const struct flag flags[] = {
        {"by", "WHAT", "namespace, team, pod, day or label:KEY", &query.by, NULL},
        {"days", "NUMBER", "how many days, to today or --to; 30 unless --from is given", &days,
         NULL},
        {"from", "DAY", "the first day, as YYYY-MM-DD in UTC", &query.from, NULL},
        {"to", "DAY", "the last day", &query.to, NULL},
        {0}};
    const struct usage usage = {
        "usage",
        "Shows what was booked against what was used, idle time, and suggested requests.\n"
        "It also takes -o csv.",
        "  kerf usage\n"
        "  kerf usage --by pod -n ml\n"
        "  kerf usage --by team --from 2027-01-01 --to 2027-01-31 -o csv\n",
        flags};
    int result = read_arguments(&options, usage, argc, argv, NULL, err);
    if (result)
        return result;
    int64_t n_days = 0;
    if (days && !text_to_int(days, 1, USAGE_KEPT_DAYS, &n_days))
        return error_set(err, "--days: must be between 1 and %d", USAGE_KEPT_DAYS);
    report_print_fn *print = printer_of(options.output);
    if (!print)
        return error_set(err, "--output: \"%.64s\" is not text, json or csv", options.output);
    options.output = NULL;
    query.days = (int)n_days;
    query.namespace = options.namespace;
    query.omits_pods = print == usage_print_csv && !streq(query.by, "pod");

    if (cluster_open(&cluster, &options, err) < 0)
        return -1;
    json_t *report = NULL;
    if (cluster_read(&cluster, err) == 0)
        report = cluster_usage(&cluster, &query, err);
    else if ((query.namespace = query_namespace(&cluster, &options, err)))
        report = query_usage(&cluster, &query, err);
    if (!report)
        return -1;
    print_warnings(report);
    return show_report(&options, report, print, false, err);
}

const struct command usage_commands[] = {
    {"usage", "show who booked and used what, over time", command_usage},
    {0},
};
