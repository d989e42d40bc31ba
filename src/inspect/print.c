/* The reports as text. */
#include <stdarg.h>
#include <stdio.h>

#include "inspect/report.h"

enum { BAR = 12, MOST_WAITING = 10 };
enum style { PLAIN = 0, BOLD = 1, FAINT = 2, RED = 31, GREEN = 32, YELLOW = 33, CYAN = 36 };

struct page {
    struct buf *out;
    bool colour;
};

static void put(struct page page, enum style style, const char *format, ...) PRINTF(3, 4);
static void put(struct page page, enum style style, const char *format, ...)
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

static void end_line(struct page page)
{
    while (page.out->length && page.out->data[page.out->length - 1] == ' ')
        page.out->length--;
    buf_printf(page.out, "\n");
}

static int cells(int64_t part, int64_t whole)
{
    return part <= 0 || whole <= 0 ? 0 : (int)min64(BAR, (part * BAR + whole / 2) / whole);
}

/* Any booking takes a cell, so that a small share does not look like none. */
static void put_bar(struct page page, int64_t used, int64_t booked, int64_t whole)
{
    int n_used = cells(used, whole),
        n_booked = (int)max64(max64(cells(booked, whole), booked > 0) - n_used, 0);
    put(page, PLAIN, "[");
    put(page, GREEN, "%.*s", n_used, "############");
    put(page, CYAN, "%.*s", n_booked, "============");
    put(page, FAINT, "%.*s", BAR - n_used - n_booked, "............");
    put(page, PLAIN, "]");
}

static void put_holding(struct page page, const json_t *holding, bool millicores)
{
    put(page, PLAIN, "%6d MiB", (int)json_int_at(holding, "memoryMiB"));
    if (json_int_at(holding, "cores"))
        put(page, PLAIN, ", %d%s", (int)json_int_at(holding, "cores"),
            millicores ? " millicores" : "%");
    if (json_is_true(json_at(holding, "loan")))
        put(page, YELLOW, ", on loan");
    if (json_at(holding, "usedMiB"))
        put(page, FAINT, "; using %d MiB", (int)json_int_at(holding, "usedMiB"));
    if (json_at(holding, "usedMiB") && json_at(holding, "load"))
        put(page, FAINT, ", %d%%", (int)json_int_at(holding, "load"));
    end_line(page);
}

static void put_pods(struct page page, const json_t *pods, const char *slice, bool millicores)
{
    for_each_json (holding, pods) {
        AUTO_FREE char *name =
            xprintf("%s%s%s/%s (%s)", slice, *slice ? "  " : "", json_text_at(holding, "namespace"),
                    json_text_at(holding, "pod"), json_text_at(holding, "container"));
        put(page, PLAIN, "       %-34s", name);
        put_holding(page, holding, millicores);
    }
}

static void put_card(struct page page, const json_t *card)
{
    const char *type = json_text_at(card, "type"), *mode = json_text_at(card, "mode"),
               *state = json_text_at(card, "state");
    int64_t memory = json_int_at(card, "memoryMiB"), cores = json_int_at(card, "cores");
    bool intel = streq(mode, "intel");
    put(page, PLAIN, "  %2d %-17.17s ", (int)json_int_at(card, "index"),
        intel                                    ? json_text_at(card, "id")
        : text_starts(type, "NVIDIA") && type[6] ? type + 7
                                                 : type);
    put_bar(page, json_int_at(card, "usedMiB"), json_int_at(card, "bookedMiB"), memory);
    put(page, PLAIN, " %5.1f/%-5.1f GiB  ", (double)json_int_at(card, "bookedMiB") / 1024,
        (double)memory / 1024);
    put_bar(page, json_int_at(card, "load"), json_int_at(card, "bookedCores"), cores);
    put(page, PLAIN, " %3d%% ",
        (int)(json_int_at(card, "bookedCores") * 100 / (intel ? max64(cores, 1) : 100)));
    if (!streq(mode, "shared"))
        put(page, CYAN, " %s", mode);
    if (!streq(state, "ok"))
        put(page, streq(state, "unhealthy") ? RED : YELLOW, " %s", state);
    if (json_int_at(card, "outsideMiB"))
        put(page, YELLOW, " %d MiB held outside kerf", (int)json_int_at(card, "outsideMiB"));
    end_line(page);
    put_pods(page, json_at(card, "pods"), "", intel);
    AUTO(buf) idle = {0};
    for_each_json (slice, json_at(card, "slices")) {
        put_pods(page, json_at(slice, "pods"), json_text_at(slice, "profile"), false);
        if (!json_is_true(json_at(slice, "busy")))
            buf_join(&idle, " ", json_text_at(slice, "profile"));
    }
    if (idle.length) {
        put(page, FAINT, "       idle slices: %s", idle.data);
        end_line(page);
    }
}

static void put_node(struct page page, const json_t *node)
{
    const char *agent = json_text_at(node, "agent");
    put(page, BOLD, "%s", json_text_at(node, "name"));
    put(page, RED, "%s", streq(agent, "away") ? "  agent away" : "");
    put(page, YELLOW, "%s%s", streq(agent, "hami") ? "  served by HAMi's plugin" : "",
        json_is_true(json_at(node, "cordoned")) ? "  cordoned" : "");
    if (json_at(node, "plan"))
        put(page, YELLOW, "  plan %s", json_text_at(node, "plan"));
    if (json_at(node, "fault"))
        put(page, RED, "  %s", json_text_at(node, "fault"));
    put(page, FAINT, "%s", json_array_size(json_at(node, "cards")) ? "" : "  no cards");
    end_line(page);
    for_each_json (card, json_at(node, "cards"))
        put_card(page, card);
}

void status_print(const json_t *report, bool colour, struct buf *out)
{
    struct page page = {out, colour};
    const json_t *waiting = json_at(report, "waiting");
    if (json_array_size(json_at(report, "nodes")))
        put(page, FAINT, "%-22s %-31s %s", "NODE, CARD", "MEMORY  # used  = booked", "COMPUTE");
    else
        put(page, PLAIN, "No node has cards. `kerf doctor` may tell why.");
    end_line(page);
    for_each_json (node, json_at(report, "nodes"))
        put_node(page, node);
    for (size_t i = 0; i < json_array_size(waiting) && i < MOST_WAITING; i++) {
        put(page, YELLOW, "waiting:");
        put(page, PLAIN, " %s/%s", json_text_at(json_array_get(waiting, i), "namespace"),
            json_text_at(json_array_get(waiting, i), "pod"));
        end_line(page);
    }
    if (json_array_size(waiting) > MOST_WAITING) {
        put(page, YELLOW, "and %zu more", json_array_size(waiting) - MOST_WAITING);
        end_line(page);
    }
}

void why_print(const json_t *report, bool colour, struct buf *out)
{
    struct page page = {out, colour};
    put(page, BOLD, "%s/%s", json_text_at(report, "namespace"), json_text_at(report, "pod"));
    put(page, PLAIN, " %s", json_text_at(report, "summary"));
    end_line(page);
    for_each_json (holding, json_at(report, "holds")) {
        put(page, PLAIN, "  %s: %s", json_text_at(holding, "container"),
            json_text_at(holding, "device"));
        put_holding(page, holding, text_starts(json_text_at(holding, "device"), "card"));
    }
    for_each_json (step, json_at(report, "steps")) {
        bool helps = json_is_true(json_at(step, "helps"));
        put(page, helps ? GREEN : RED, "  %-8s %-4s", json_text_at(step, "step"),
            helps ? "yes" : "no");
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

void doctor_print(const json_t *report, bool colour, struct buf *out)
{
    struct page page = {out, colour};
    for_each_json (check, report) {
        const char *result = json_text_at(check, "result");
        put(page,
            streq(result, "ok")        ? GREEN
            : streq(result, "problem") ? RED
                                       : YELLOW,
            "%-8s", result);
        put(page, PLAIN, "%-9s%s", json_text_at(check, "check"), json_text_at(check, "text"));
        end_line(page);
        if (json_at(check, "remedy")) {
            put(page, CYAN, "%17s%s", "", json_text_at(check, "remedy"));
            end_line(page);
        }
    }
}
