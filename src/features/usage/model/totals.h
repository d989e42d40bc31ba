/*
 * One day's totals, by namespace, kind of booking and labels.
 *
 * They are stored as text, a line for each row, since a year of them must be read in a moment:
 *
 *     NAMESPACE KIND TEAM LABELS N N N N N N N N N
 *
 * The numbers are in the order of enum usage_sum. "-" stands for no labels, and for a team that is
 * the namespace itself. A day's size is bounded: a new row that does not fit loses its labels, and
 * then its namespace, but its amounts always count.
 */
#pragma once

#include <uthash.h>

#include "features/usage/model/booked.h"

#define DAY_MS INT64_C(86400000)

/* Cards are in card-milliseconds, and memory is in MiB-seconds. */
enum usage_sum {
    SUM_BOOKED_CARDS,
    SUM_BOOKED_MEMORY,

    /* From here on they are the agents'. */
    SUM_MEASURED_CARDS, /* booked while it was measured */
    SUM_USED_CARDS,
    SUM_IDLE_CARDS,
    SUM_MEASURED_MEMORY,
    SUM_USED_MEMORY,
    SUM_PEAK_MEMORY,
    SUM_SUGGESTED_MEMORY,
    N_SUMS,
    FIRST_MEASURED_SUM = SUM_MEASURED_CARDS,
};

struct usage_sums {
    double of[N_SUMS];
};

static inline void sums_add(struct usage_sums *sums, const struct usage_sums *more)
{
    for (int i = 0; i < N_SUMS; i++)
        sums->of[i] += more->of[i];
}

/* The strings are borrowed. */
struct row_heading {
    const char *namespace, *team, *labels; /* `team` may be NULL, and `labels` empty */
    enum booked_kind kind;
};

struct totals_row {
    char *namespace, *team, *labels; /* `team` is NULL if it is the namespace */
    enum booked_kind kind;
    struct usage_sums sums;
    struct usage_sums fresh; /* not stored; for plan/open_days.h */
    char *key;
    UT_hash_handle hh;
};

enum { MOST_DAY_BYTES = 256 << 10, MOST_NODE_DAY_BYTES = 16 << 10, MOST_LABEL_SETS = 32 };

/* A struct with only `most_bytes` set is empty. */
struct day_totals {
    size_t most_bytes; /* of its text. Labelled rows may take half */
    struct totals_row *rows;
    size_t bytes, labelled_bytes;
    json_t *label_sets; /* how many labelled rows each namespace has */
};

/* Finds or adds the row under which this heading is counted. A row that exists keeps its team. */
struct totals_row *totals_need(struct day_totals *totals, struct row_heading heading);
void totals_set_team(struct day_totals *totals, struct totals_row *row, const char *team);
void day_totals_done(struct day_totals *totals);

static inline struct row_heading totals_heading(const struct totals_row *row)
{
    return (struct row_heading){row->namespace, row->team, row->labels, row->kind};
}

#define for_each_row(row, totals) \
    for (struct totals_row * (row) = (totals)->rows; (row); (row) = (row)->hh.next)

/* The caller frees it. */
char *totals_encode(const struct day_totals *totals);

typedef void totals_row_fn(void *arg, struct row_heading heading, const struct usage_sums *sums);

/* Calls `visit` for each line of `text`, which may be NULL. Returns how many were malformed. */
size_t totals_parse(const char *text, totals_row_fn *visit, void *arg);

/* Adds the lines of `text` to the totals, and returns the same. */
size_t totals_decode(struct day_totals *totals, const char *text);

/* Whether the text could be a field of a line. */
bool totals_is_field(const char *text);
