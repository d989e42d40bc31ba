#include "features/usage/inspect/print.h"

#include <ctype.h>
#include <strings.h>

#include "base/text.h"

enum { MOST_COLUMNS = 10, MOST_IDLE_SHOWN = 5 };

struct text_table {
    size_t n_columns, n_left; /* the first `n_left` hold names, and the others numbers */
    struct strings cells;
};

static void text_table_done(struct text_table *table)
{
    strings_done(&table->cells);
}

static void cell(struct text_table *table, const char *format, ...) PRINTF(2, 3);
static void cell(struct text_table *table, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    text_make_printable(text);
    *APPEND(table->cells.items, table->cells.count) = text;
}

static void table_print(const struct text_table *table, bool colour, struct buf *out)
{
    int widths[MOST_COLUMNS] = {0};
    for (size_t i = 0; i < table->cells.count; i++) {
        int *width = &widths[i % table->n_columns];
        *width = (int)max64(*width, (int64_t)strlen(table->cells.items[i]));
    }
    for (size_t i = 0; i < table->cells.count; i++) {
        size_t column = i % table->n_columns;
        if (colour && i == 0)
            buf_printf(out, "\033[1m");
        buf_printf(out, "%*s", column < table->n_left ? -widths[column] : widths[column],
                   table->cells.items[i]);
        if (colour && i + 1 == table->n_columns)
            buf_printf(out, "\033[0m");
        buf_printf(out, column + 1 == table->n_columns ? "\n" : "  ");
    }
}

static const char *text_of(const json_t *row, const char *key)
{
    return text_or(json_text_at(row, key), "");
}

static void hours_cell(struct text_table *table, const json_t *row, const char *key)
{
    double hours = json_number_value(json_at(row, key));
    cell(table, "%.*f", hours < 1 ? 4 : hours < 100 ? 2 : 0, hours);
}

static void number_cell(struct text_table *table, const json_t *row, const char *key,
                        const char *unit)
{
    if (json_is_number(json_at(row, key)))
        cell(table, "%.0f%s", json_number_value(json_at(row, key)), unit);
    else
        cell(table, "-");
}

static void add_group(struct text_table *table, const char *name, const json_t *row)
{
    cell(table, "%s", name);
    hours_cell(table, row, "cardHours");
    hours_cell(table, row, "gibHours");
    number_cell(table, row, "peakPercent", "%");
    number_cell(table, row, "meanPercent", "%");
    number_cell(table, row, "suggestedPercent", "%");
    number_cell(table, row, "idlePercent", "%");
    if (json_number_value(json_at(row, "measuredCardHours")) > 0)
        hours_cell(table, row, "wastedCardHours");
    else
        cell(table, "-");
}

static bool is_by(const json_t *report, const char *by)
{
    return streq(json_text_at(report, "by"), by);
}

static const json_t *groups_of(const json_t *report, const char **ret_key)
{
    *ret_key = is_by(report, "day") ? "day" : "name";
    return json_at(report, is_by(report, "day") ? "days" : "rows");
}

static void print_groups(const json_t *report, bool colour, struct buf *out)
{
    AUTO(text_table) table = {.n_columns = 8, .n_left = 1};
    cell(&table, "%s", text_of(report, "by"));
    for (char *c = table.cells.items[0]; *c && *c != ':'; c++)
        *c = (char)toupper((unsigned char)*c);
    strings_split(&table.cells, "CARD-HOURS,GIB-HOURS,PEAK,MEAN,SUGGESTED,IDLE,WASTED-HOURS");
    const char *key;
    const json_t *rows = groups_of(report, &key);
    for_each_json (row, rows)
        add_group(&table, text_of(row, key), row);
    if (json_array_size(rows) > 1)
        add_group(&table, "(all)", json_at(report, "total"));
    table_print(&table, colour, out);
    buf_printf(out, "PEAK, MEAN and SUGGESTED are parts of the memory that was booked.\n");
}

static void idle_cell(struct text_table *table, const json_t *pod)
{
    long seconds = (long)json_int_at(pod, "idleSeconds");
    if (json_text_at(pod, "ended"))
        cell(table, "ended");
    else if (!json_is_boolean(json_at(pod, "idle")))
        cell(table, "-");
    else if (!seconds)
        cell(table, "no");
    else if (seconds < 120)
        cell(table, "%lds", seconds);
    else if (seconds < 7200)
        cell(table, "%ldm", seconds / 60);
    else if (seconds < 172800)
        cell(table, "%ldh", seconds / 3600);
    else
        cell(table, "%ldd", seconds / 86400);
}

/* In the form of the annotation kerf.io/resize. */
static void suggestion_cell(struct text_table *table, const json_t *pod)
{
    AUTO(buf) text = {0};
    for_each_json (share, json_at(pod, "containers")) {
        buf_join(&text, " ", text_of(share, "name"));
        buf_printf(&text, "=%ld", (long)json_int_at(share, "suggestedMiB"));
        if (json_int_at(share, "suggestedCores"))
            buf_printf(&text, ",%ld", (long)json_int_at(share, "suggestedCores"));
    }
    cell(table, "%s", text_or(text.data, "-"));
}

static void print_pods(const json_t *pods, bool colour, struct buf *out)
{
    AUTO(text_table) table = {.n_columns = 8, .n_left = 2};
    strings_split(&table.cells, "POD,KIND,CARD-HOURS,BOOKED-MIB,PEAK-MIB,MEAN-MIB,IDLE,SUGGESTED");
    for_each_json (pod, pods) {
        cell(&table, "%s/%s", text_of(pod, "namespace"), text_of(pod, "name"));
        cell(&table, "%s", text_of(pod, "kind"));
        hours_cell(&table, pod, "cardHours");
        number_cell(&table, pod, "bookedMiB", "");
        number_cell(&table, pod, "peakMiB", "");
        number_cell(&table, pod, "meanMiB", "");
        idle_cell(&table, pod);
        suggestion_cell(&table, pod);
    }
    table_print(&table, colour, out);
}

static void print_idle_pods(const json_t *report, bool colour, struct buf *out)
{
    AUTO_JSON *shown = json_array();
    size_t count = 0;
    for_each_json (pod, json_at(report, "pods"))
        if (json_is_true(json_at(pod, "idle")) && !json_text_at(pod, "ended") &&
            count++ < MOST_IDLE_SHOWN)
            json_array_append(shown, pod);
    if (!count)
        return;
    buf_printf(out, "\nIdle now:\n");
    print_pods(shown, colour, out);
    if (count > MOST_IDLE_SHOWN)
        buf_printf(out, "and %zu more; see kerf usage --by pod\n", count - MOST_IDLE_SHOWN);
}

void usage_print_table(const json_t *report, bool colour, struct buf *out)
{
    AUTO_FREE char *period = xprintf("%s to %s", text_of(report, "from"), text_of(report, "to"));
    text_make_printable(period);
    if (!json_number_value(json_at(report, "total", "cardHours")) &&
        !json_array_size(json_at(report, "pods"))) {
        buf_printf(out, "Nothing was booked from %s.\n", period);
        return;
    }
    buf_printf(out, "From %s\n", period);
    if (is_by(report, "pod")) {
        print_pods(json_at(report, "pods"), colour, out);
        return;
    }
    print_groups(report, colour, out);
    print_idle_pods(report, colour, out);
}

/* CSV */

static bool is_like_date(const char *text)
{
    static const char *const months[] = {"january",   "february", "march",    "april",
                                         "may",       "june",     "july",     "august",
                                         "september", "october",  "november", "december"};
    size_t letters = 0;
    while (isalpha((unsigned char)text[letters]))
        letters++;
    const char *rest = text + letters;
    if (letters < 3 || !*rest || rest[strspn(rest, "0123456789-./")])
        return false;
    for (size_t i = 0; i < LENGTH(months); i++)
        if (!strncasecmp(text, months[i], letters))
            return true;
    return false;
}

/* An apostrophe keeps a spreadsheet from taking a name for a formula, a number, a date or truth. */
static void add_name(struct buf *out, const char *name)
{
    AUTO_FREE char *text = xstrdup(name);
    text_make_printable(text);
    bool starts_plainly = isalpha((unsigned char)text[0]) ||
                          (text[0] == '(' && isalpha((unsigned char)text[1])) || !text[0];
    bool is_plain = starts_plainly && !is_like_date(text) && strcasecmp(text, "true") != 0 &&
                    strcasecmp(text, "false") != 0;
    buf_printf(out, is_plain ? "\"" : "\"'");
    for (const char *c = text; *c; c++) {
        if (*c == '"')
            buf_add(out, c, 1);
        buf_add(out, c, 1);
    }
    buf_printf(out, "\"");
}

static void add_value(struct buf *out, const char *key, const json_t *value)
{
    bool is_time = streq(key, "day") || streq(key, "since") || streq(key, "ended");
    const char *text = json_string_value(value);
    if (text && is_time && !text[strspn(text, "0123456789-:TZ")])
        buf_printf(out, "%s", text);
    else if (text)
        add_name(out, text);
    else if (json_is_number(value))
        buf_printf(out, "%.15g", json_number_value(value));
    else if (json_is_boolean(value))
        buf_printf(out, json_is_true(value) ? "true" : "false");
}

void usage_print_csv(const json_t *report, UNUSED bool colour, struct buf *out)
{
    AUTO(strings) keys = {0};
    const char *first;
    const json_t *rows = groups_of(report, &first);
    if (is_by(report, "pod")) {
        rows = json_at(report, "pods");
        strings_split(&keys, "namespace,name,node,team,kind,since,ended,cards,cardHours,bookedMiB,"
                             "usedMiB,meanMiB,peakMiB,suggestedMiB,idle,idleSeconds");
    } else {
        strings_add(&keys, first);
        strings_split(&keys, "cardHours,share,slice,loan,claim,gibHours,measuredCardHours,"
                             "usedCardHours,wastedCardHours,idleCardHours,idlePercent,meanPercent,"
                             "peakPercent,suggestedPercent");
    }
    for (size_t i = 0; i < keys.count; i++)
        buf_printf(out, "%s%s", keys.items[i], i + 1 < keys.count ? "," : "\n");
    for_each_json (row, rows) {
        for (size_t i = 0; i < keys.count; i++) {
            const json_t *value = json_at(row, keys.items[i]);
            if (!value)
                value = json_at(row, "cardHoursByKind", keys.items[i]);
            add_value(out, keys.items[i], value);
            buf_printf(out, i + 1 < keys.count ? "," : "\n");
        }
    }
}
