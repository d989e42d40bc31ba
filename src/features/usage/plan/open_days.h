/*
 * Brings the totals of the last days up to date. Control does so before it stores them, and a
 * report before it shows them, so a report does not wait for control's next write.
 *
 * Nothing is counted twice, wherever a process is killed, because a day is stored in one write:
 *
 *   Booked   A stored day says `until` when it has counted. Only later time is added: that of the
 *            ledger's pods, of the bookings that this process saw end (model/past.h), and of the
 *            pods that it never saw but an agent did.
 *   Used     An agent reports its sums for the whole day, so the nodes' are simply added up again.
 *            If a node has lost its sums, the stored figure stays until it is overtaken.
 *
 * Call open_days_load() for the stored days, then open_days_add_report() for each node, and then
 * open_days_close(). There is no I/O.
 */
#pragma once

#include "features/usage/model/node_report.h"

enum { OPEN_DAYS = 3 };

struct open_day {
    int32_t day;
    int64_t until;
    struct day_totals totals; /* once closed, a row's `fresh` is what it has gained */
};

struct open_days {
    const struct ledger *ledger;
    const struct settings *settings;
    int64_t now;
    struct open_day days[OPEN_DAYS]; /* the oldest first */
};

void open_days_init(struct open_days *open, const struct ledger *ledger,
                    const struct settings *settings, int64_t now);
void open_days_done(struct open_days *open);

/* NULL unless the day is one of them. */
struct open_day *open_days_find(struct open_days *open, int64_t day);

/* Returns how many of the rows are malformed. */
size_t open_days_load(struct open_day *day, int64_t until, const char *rows);

void open_days_add_report(struct open_days *open, const struct node_report *report);
void open_days_close(struct open_days *open);

/* Whether a closed day has gained enough to be worth a write. */
bool open_day_has_changed(const struct open_day *day);
