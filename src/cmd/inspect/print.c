/* The reports as text. */
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "cmd/inspect/report.h"

enum { BAR = 12, MOST_WAITING = 10 };
enum text_style { PLAIN = 0, BOLD = 1, FAINT = 2, RED = 31, GREEN = 32, YELLOW = 33, CYAN = 36 };

struct text_page {
    struct buf *out;
    bool colour;
};

static void put(struct text_page page, enum text_style style, const char *format, ...) PRINTF(3, 4);
static void put(struct text_page page, enum text_style style, const char *format, ...)
{
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text_make_printable(text);
    if (page.colour && style && *text)
        buf_printf(page.out, "\033[%dm%s\033[0m", style, text);
    else
        buf_printf(page.out, "%s", text);
}

static void end_line(struct text_page page)
{
    while (page.out->length && page.out->data[page.out->length - 1] == ' ')
        page.out->length--;
    buf_printf(page.out, "\n");
}

static int bar_cells(int64_t part, int64_t total)
{
    if (part <= 0 || total <= 0)
        return 0;
    return (int)min64(BAR, (part * BAR + total / 2) / total);
}

static void put_bar(struct text_page page, int64_t used, int64_t booked, int64_t total)
{
    int n_used = bar_cells(used, total), n_filled = bar_cells(booked, total);
    if (booked > 0 && !n_filled) /* so that a small share does not look like none */
        n_filled = 1;
    int n_booked = (int)max64(n_filled - n_used, 0);
    put(page, PLAIN, "[");
    put(page, GREEN, "%.*s", n_used, "############");
    put(page, CYAN, "%.*s", n_booked, "============");
    put(page, FAINT, "%.*s", BAR - n_used - n_booked, "............");
    put(page, PLAIN, "]");
}

static void put_share(struct text_page page, const json_t *share, bool millicores)
{
    put(page, PLAIN, "%6d MiB", (int)json_int_at(share, "memoryMiB"));
    if (json_int_at(share, "cores"))
        put(page, PLAIN, ", %d%s", (int)json_int_at(share, "cores"),
            millicores ? " millicores" : "%");
    if (json_is_true(json_at(share, "loan")))
        put(page, YELLOW, ", on loan");
    if (json_at(share, "usedMiB"))
        put(page, FAINT, "; using %d MiB", (int)json_int_at(share, "usedMiB"));
    if (json_at(share, "usedMiB") && json_at(share, "load"))
        put(page, FAINT, ", %d%%", (int)json_int_at(share, "load"));
    end_line(page);
}

static void put_pods(struct text_page page, const json_t *pods, const char *profile,
                     bool millicores)
{
    for_each_json (share, pods) {
        AUTO_FREE char *name = xprintf("%s%s%s/%s (%s)", profile, *profile ? "  " : "",
                                       json_text_at(share, "namespace"), json_text_at(share, "pod"),
                                       json_text_at(share, "container"));
        put(page, PLAIN, "       %-34s", name);
        put_share(page, share, millicores);
    }
}

static const char *card_title(const json_t *card)
{
    if (streq(json_text_at(card, "mode"), "intel"))
        return json_text_at(card, "id");
    const char *type = json_text_at(card, "type");
    size_t maker = strlen("NVIDIA");
    if (text_starts(type, "NVIDIA") && type[maker])
        return type + maker + 1;
    return type;
}

static void put_partitions(struct text_page page, const json_t *partitions)
{
    AUTO(buf) idle = {0};
    for_each_json (partition, partitions) {
        const char *profile = json_text_at(partition, "profile");
        put_pods(page, json_at(partition, "pods"), profile, false);
        if (!json_is_true(json_at(partition, "busy")))
            buf_join(&idle, " ", profile);
    }
    if (idle.length) {
        put(page, FAINT, "       idle slices: %s", idle.data);
        end_line(page);
    }
}

static void put_card(struct text_page page, const json_t *card)
{
    const char *mode = json_text_at(card, "mode"), *state = json_text_at(card, "state");
    int64_t memory = json_int_at(card, "memoryMiB"), cores = json_int_at(card, "cores");
    bool intel = streq(mode, "intel");
    put(page, PLAIN, "  %2d %-17.17s ", (int)json_int_at(card, "index"), card_title(card));
    put_bar(page, json_int_at(card, "usedMiB"), json_int_at(card, "bookedMiB"), memory);
    put(page, PLAIN, " %5.1f/%-5.1f GiB  ", (double)json_int_at(card, "bookedMiB") / 1024,
        (double)memory / 1024);
    put_bar(page, json_int_at(card, "load"), json_int_at(card, "bookedCores"), cores);
    int64_t booked_percent = json_int_at(card, "bookedCores");
    if (intel) /* it is booked in millicores */
        booked_percent = booked_percent * 100 / max64(cores, 1);
    put(page, PLAIN, " %3d%% ", (int)booked_percent);
    if (!streq(mode, "shared"))
        put(page, CYAN, " %s", mode);
    if (!streq(state, "ok"))
        put(page, streq(state, "unhealthy") ? RED : YELLOW, " %s", state);
    if (json_at(card, "nextMode"))
        put(page, YELLOW, " to %s", json_text_at(card, "nextMode"));
    if (json_at(card, "heldUpBy"))
        put(page, YELLOW, ": %s", json_text_at(card, "heldUpBy"));
    AUTO(buf) auto_modes = {0};
    for_each_json (name, json_at(card, "autoModes"))
        buf_join(&auto_modes, ", ", json_string_value(name));
    if (auto_modes.length)
        put(page, FAINT, " (auto: %s)", auto_modes.data);
    if (json_int_at(card, "outsideMiB"))
        put(page, YELLOW, " %d MiB held outside kerf", (int)json_int_at(card, "outsideMiB"));
    end_line(page);
    put_pods(page, json_at(card, "pods"), "", intel);
    put_partitions(page, json_at(card, "slices"));
}

static void put_node(struct text_page page, const json_t *node)
{
    const char *agent = json_text_at(node, "agent");
    put(page, BOLD, "%s", json_text_at(node, "name"));
    if (streq(agent, "away"))
        put(page, RED, "  agent away");
    if (streq(agent, "hami"))
        put(page, YELLOW, "  served by HAMi's plugin");
    if (json_is_true(json_at(node, "cordoned")))
        put(page, YELLOW, "  cordoned");
    if (json_at(node, "plan"))
        put(page, YELLOW, "  plan %s", json_text_at(node, "plan"));
    if (json_at(node, "fault"))
        put(page, RED, "  %s", json_text_at(node, "fault"));
    for_each_json (bar, json_at(node, "bars"))
        put(page, RED, "  %s", json_string_value(bar));
    if (json_at(node, "counted"))
        put(page, YELLOW, "  served by another plugin: %d of %d whole cards taken",
            (int)json_int_at(node, "counted", "taken"), (int)json_int_at(node, "counted", "cards"));
    else if (!json_array_size(json_at(node, "cards")))
        put(page, FAINT, "  no cards");
    end_line(page);
    for_each_json (card, json_at(node, "cards"))
        put_card(page, card);
}

static void put_table(struct text_page page, const struct status_table *table, const json_t *rows)
{
    AUTO(strings) cells = {0};
    strings_split(&cells, table->headings);
    size_t n_columns = cells.count;
    for_each_json (row, rows)
        table->cells(row, &cells);
    AUTO_FREE int *widths = xcalloc(n_columns, sizeof *widths);
    for (size_t i = 0; i < cells.count; i++)
        widths[i % n_columns] = (int)max64(widths[i % n_columns], (int64_t)strlen(cells.items[i]));
    end_line(page);
    for (size_t i = 0; i < cells.count; i++) {
        bool is_last = (i + 1) % n_columns == 0;
        put(page, i < n_columns ? FAINT : PLAIN, "%-*s", is_last ? 0 : widths[i % n_columns] + 2,
            cells.items[i]);
        if (is_last)
            end_line(page);
    }
}

/* As kubectl gives an age, in one unit. The caller frees it. */
static char *age_text(const char *since)
{
    static const struct {
        int64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    if (!timestamp_parse(since))
        return xstrdup("?");
    int64_t age = max64(time(NULL) - timestamp_parse(since), 0);
    size_t i = 0;
    while (i + 1 < LENGTH(units) && age < 2 * units[i].seconds)
        i++;
    return xprintf("%d%c", (int)(age / units[i].seconds), units[i].letter);
}

static void put_waiting(struct text_page page, const json_t *waiting)
{
    for (size_t i = 0; i < json_array_size(waiting) && i < MOST_WAITING; i++) {
        const json_t *pod = json_array_get(waiting, i);
        AUTO_FREE char *age = age_text(json_text_at(pod, "since"));
        put(page, YELLOW, "waiting:");
        put(page, PLAIN, " %s/%s  %s  for %s", json_text_at(pod, "namespace"),
            json_text_at(pod, "pod"), json_text_at(pod, "size"), age);
        end_line(page);
        put(page, json_at(pod, "never") ? RED : FAINT, "         %s", json_text_at(pod, "reason"));
        end_line(page);
    }
    if (json_array_size(waiting) > MOST_WAITING) {
        put(page, YELLOW, "and %zu more", json_array_size(waiting) - MOST_WAITING);
        end_line(page);
    }
}

void status_print(const json_t *report, bool colour, struct buf *out)
{
    struct text_page page = {out, colour};
    if (json_array_size(json_at(report, "nodes")))
        put(page, FAINT, "%-22s %-31s %s", "NODE, CARD", "MEMORY  # used  = booked", "COMPUTE");
    else if (json_at(report, "node"))
        put(page, PLAIN, "No pod of %s holds a card on %s.", json_text_at(report, "confinedTo"),
            json_text_at(report, "node"));
    else if (json_at(report, "confinedTo"))
        put(page, PLAIN, "No pod of %s holds a card.", json_text_at(report, "confinedTo"));
    else
        put(page, PLAIN, "No node has cards. `kerf doctor` may tell why.");
    end_line(page);
    for_each_json (node, json_at(report, "nodes"))
        put_node(page, node);
    put_waiting(page, json_at(report, "waiting"));
    for_each_status_table (table)
        if (json_array_size(json_at(report, table->key)))
            put_table(page, table, json_at(report, table->key));
}

static void put_why(struct text_page page, const json_t *report)
{
    put(page, BOLD, "%s/%s", json_text_at(report, "namespace"), json_text_at(report, "pod"));
    put(page, PLAIN, " %s", json_text_at(report, "summary"));
    end_line(page);
    for_each_json (share, json_at(report, "holds")) {
        put(page, PLAIN, "  %s: %s", json_text_at(share, "container"),
            json_text_at(share, "device"));
        put_share(page, share, text_starts(json_text_at(share, "device"), "card"));
    }
    for_each_json (trouble, json_at(report, "troubles")) {
        put(page, RED, "  %s: ", json_text_at(trouble, "kind"));
        put(page, PLAIN, "%s", json_text_at(trouble, "text"));
        end_line(page);
        put(page, CYAN, "    %s", json_text_at(trouble, "remedy"));
        end_line(page);
    }
    for_each_json (warning, json_at(report, "warnings")) {
        put(page, YELLOW, "  Warning: %s", json_string_value(warning));
        end_line(page);
    }
    for_each_json (step, json_at(report, "steps")) {
        if (json_is_true(json_at(step, "helps")))
            put(page, GREEN, "  %-8s yes ", json_text_at(step, "step"));
        else
            put(page, RED, "  %-8s no  ", json_text_at(step, "step"));
        put(page, PLAIN, "%s", json_text_at(step, "text"));
        end_line(page);
    }
    AUTO(buf) unread = {0};
    for_each_json (resource, json_at(report, "unread"))
        buf_join(&unread, ", ", json_string_value(resource));
    if (unread.length) {
        put(page, YELLOW, "This may be wrong: you cannot list the cluster's %s", unread.data);
        end_line(page);
    }
    if (json_at(report, "scheduler")) {
        put(page, FAINT, "kube-scheduler last said: %s", json_text_at(report, "scheduler"));
        end_line(page);
    }
}

void why_print(const json_t *report, bool colour, struct buf *out)
{
    struct text_page page = {out, colour};
    if (!json_at(report, "explained")) {
        put_why(page, report);
        return;
    }
    put(page, BOLD, "%s %s/%s", json_text_at(report, "kind"), json_text_at(report, "namespace"),
        json_text_at(report, "name"));
    put(page, PLAIN, " %s", json_text_at(report, "summary"));
    end_line(page);
    for_each_json (problem, json_at(report, "problems")) {
        put(page, RED, "  %s", json_string_value(problem));
        end_line(page);
    }
    for_each_json (pod, json_at(report, "explained"))
        put_why(page, pod);
}

static enum text_style style_of_result(const char *result)
{
    if (streq(result, "ok"))
        return GREEN;
    if (streq(result, "problem"))
        return RED;
    return YELLOW;
}

void doctor_print(const json_t *report, bool colour, struct buf *out)
{
    struct text_page page = {out, colour};
    for_each_json (finding, report) {
        const char *result = json_text_at(finding, "result");
        put(page, style_of_result(result), "%-8s", result);
        put(page, PLAIN, "%-10s%s", json_text_at(finding, "check"), json_text_at(finding, "text"));
        end_line(page);
        if (json_at(finding, "remedy")) {
            put(page, CYAN, "%18s%s", "", json_text_at(finding, "remedy"));
            end_line(page);
        }
    }
}

const char *last_line(char *text)
{
    const char *trimmed = text_trim(text), *newline = strrchr(trimmed, '\n');
    if (!newline)
        return trimmed;
    return newline + 1;
}
