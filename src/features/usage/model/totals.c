#include "features/usage/model/totals.h"

#include <inttypes.h>

#include "features/usage/model/names.h"

enum {
    MOST_DIGITS = 15,
    MOST_FIELD_BYTES = 1024,
    /* Rows are admitted by an estimate: most sums have far fewer than MOST_DIGITS. */
    NUMBERS_BYTES = N_SUMS * 10,
};

#define LARGEST_SUM 999999999999999.0

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Not isalnum() and strchr(), since a year has tens of millions of characters. */
static size_t field_length(const char *text)
{
    for (size_t length = 0;; length++) {
        char c = text[length];
        bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
        bool is_mark = c == '-' || c == '.' || c == '_' || c == '/' || c == '=' || c == ',' ||
                       c == '(' || c == ')';
        if (!is_letter && !is_mark && !is_digit(c))
            return length;
    }
}

bool totals_is_field(const char *text)
{
    size_t length = field_length(text);
    return length > 0 && length <= MOST_FIELD_BYTES && !text[length];
}

/* Returns the row, or else NULL and the key that it would have. */
static struct totals_row *find(const struct day_totals *totals, struct row_heading heading,
                               struct buf *key)
{
    buf_clear(key);
    buf_printf(key, "%s %d %s", heading.namespace, heading.kind, heading.labels);
    struct totals_row *row;
    HASH_FIND(hh, totals->rows, key->data, key->length, row);
    return row;
}

static bool has_own_labels(struct row_heading heading)
{
    return *heading.labels && !streq(heading.labels, OTHER_NAME);
}

static size_t bytes_of(struct row_heading heading)
{
    return strlen(heading.namespace) + strlen(heading.labels) + strlen(" claim - -\n") +
           NUMBERS_BYTES;
}

static bool has_room_for_labels(const struct day_totals *totals, struct row_heading heading)
{
    return totals_is_field(heading.labels) &&
           totals->labelled_bytes + bytes_of(heading) <= totals->most_bytes / 2 &&
           totals->bytes + bytes_of(heading) <= totals->most_bytes &&
           json_int_at(totals->label_sets, heading.namespace) < MOST_LABEL_SETS;
}

static struct totals_row *add(struct day_totals *totals, struct row_heading heading,
                              const struct buf *key)
{
    struct totals_row *row = NEW(totals_row);
    *row = (struct totals_row){.namespace = xstrdup(heading.namespace),
                               .labels = xstrdup(heading.labels),
                               .kind = heading.kind,
                               .key = xstrdup(key->data)};
    HASH_ADD_KEYPTR(hh, totals->rows, row->key, key->length, row);
    totals->bytes += bytes_of(heading);
    totals_set_team(totals, row, heading.team);
    if (!has_own_labels(heading))
        return row;
    totals->labelled_bytes += bytes_of(heading);
    if (!totals->label_sets)
        totals->label_sets = json_object();
    json_object_set_new(totals->label_sets, heading.namespace,
                        json_integer(json_int_at(totals->label_sets, heading.namespace) + 1));
    return row;
}

struct totals_row *totals_need(struct day_totals *totals, struct row_heading heading)
{
    AUTO(buf) key = {0};
    struct totals_row *row = find(totals, heading, &key);
    if (!row && has_own_labels(heading) && !has_room_for_labels(totals, heading)) {
        heading.labels = OTHER_NAME;
        row = find(totals, heading, &key);
    }
    if (!row && totals->bytes + bytes_of(heading) > totals->most_bytes) {
        heading = (struct row_heading){OTHER_NAME, NULL, OTHER_NAME, heading.kind};
        row = find(totals, heading, &key);
    }
    if (row)
        return row;
    return add(totals, heading, &key);
}

void totals_set_team(struct day_totals *totals, struct totals_row *row, const char *team)
{
    if (team && (streq(team, row->namespace) || !totals_is_field(team)))
        team = NULL;
    if (streq(team, row->team) || streq(row->namespace, OTHER_NAME))
        return;
    totals->bytes += strlen(text_or(team, ""));
    totals->bytes -= strlen(text_or(row->team, ""));
    set_string(&row->team, team);
}

void day_totals_done(struct day_totals *totals)
{
    struct totals_row *row = totals->rows;
    HASH_CLEAR(hh, totals->rows);
    while (row) {
        struct totals_row *next = row->hh.next;
        free(row->namespace);
        free(row->team);
        free(row->labels);
        free(row->key);
        free(row);
        row = next;
    }
    json_decref(totals->label_sets);
    *totals = (struct day_totals){.most_bytes = totals->most_bytes};
}

static int64_t stored_sum(double sum)
{
    if (sum >= LARGEST_SUM)
        return (int64_t)LARGEST_SUM;
    if (sum > 0)
        return (int64_t)(sum + 0.5);
    return 0;
}

char *totals_encode(const struct day_totals *totals)
{
    AUTO(buf) out = {0};
    for_each_row (row, totals) {
        buf_printf(&out, "%s %s %s %s", row->namespace, booked_kind_names[row->kind],
                   text_or(row->team, "-"), *row->labels ? row->labels : "-");
        for (int i = 0; i < N_SUMS; i++)
            buf_printf(&out, " %" PRId64, stored_sum(row->sums.of[i]));
        buf_add(&out, "\n", 1);
    }
    return xstrdup(buf_text(&out));
}

/* Reads a number, and moves past it and the space after it. */
static bool parse_sum(char **rest, double *ret)
{
    char *text = *rest;
    int64_t number = 0;
    size_t length = 0;
    for (; is_digit(text[length]) && length < MOST_DIGITS; length++)
        number = number * 10 + (text[length] - '0');
    *ret = (double)number;
    *rest = text + length + (text[length] == ' ');
    return length > 0 && (text[length] == ' ' || !text[length]);
}

/* Splits `line` in place. Further fields are left for a later release to use. */
static bool parse_line(char *line, struct row_heading *heading, struct usage_sums *sums)
{
    const char *fields[4];
    for (size_t i = 0; i < LENGTH(fields); i++) {
        size_t length = field_length(line);
        if (!length || length > MOST_FIELD_BYTES || line[length] != ' ')
            return false;
        fields[i] = line;
        line[length] = '\0';
        line += length + 1;
    }
    *heading = (struct row_heading){fields[0], fields[2], fields[3], 0};
    while (heading->kind < N_BOOKED_KINDS && !streq(fields[1], booked_kind_names[heading->kind]))
        heading->kind++;
    if (streq(heading->team, "-"))
        heading->team = NULL;
    if (streq(heading->labels, "-"))
        heading->labels = "";
    for (int i = 0; i < N_SUMS; i++)
        if (!parse_sum(&line, &sums->of[i]))
            return false;
    return heading->kind < N_BOOKED_KINDS;
}

size_t totals_parse(const char *text, totals_row_fn *visit, void *arg)
{
    AUTO_FREE char *copy = xstrdup(text_or(text, ""));
    size_t n_malformed = 0;
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        struct row_heading heading;
        struct usage_sums sums;
        if (!*line)
            continue;
        if (parse_line(line, &heading, &sums))
            visit(arg, heading, &sums);
        else
            n_malformed++;
    }
    return n_malformed;
}

/* A row that was stored stays as it is, even if teams' names have since filled the day. */
static void add_line(void *arg, struct row_heading heading, const struct usage_sums *sums)
{
    AUTO(buf) key = {0};
    struct totals_row *row = find(arg, heading, &key);
    if (!row)
        row = add(arg, heading, &key);
    sums_add(&row->sums, sums);
}

size_t totals_decode(struct day_totals *totals, const char *text)
{
    return totals_parse(text, add_line, totals);
}
