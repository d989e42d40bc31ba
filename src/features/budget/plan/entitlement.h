/*
 * Whether a team has room for a waiting pod: under its ceiling, its guarantee or its fair share.
 *
 * A team's fair share is its guarantee, and of all idle guarantees a part in proportion to that.
 */
#pragma once

#include "features/budget/model/teams.h"
#include "sched/cycle.h"

enum budget_line { LINE_GUARANTEE, LINE_FAIR_SHARE, LINE_CEILING };

/* A pod that waits, with the members of its group that are to be bound with it. */
struct applicant {
    const struct ledger *ledger;
    struct budgets *budgets;
    struct team *team;
    const struct pod *pod;
    struct pod_info *const *rest;
    size_t n_rest;
};

/* Why it does not fit under a line, on the size of card where it comes closest. */
struct shortfall {
    enum unit unit;
    int64_t wanted;
    bool varies; /* it would be more on other cards */
};

/*
 * Returns false if the applicant would pass the line on any card. Otherwise narrows `*range` to the
 * cards on which it would not. `ret_why` may be NULL, and is filled if any size is left out.
 */
bool applicant_fits_under(const struct applicant *applicant, enum budget_line line,
                          struct card_range *range, struct shortfall *ret_why);

int64_t team_fair_share(const struct budgets *budgets, const struct team *team, enum unit unit);

/* Whether the team has booked less than its fair share of anything. */
bool team_has_headroom(const struct budgets *budgets, const struct team *team);

/* Whether the pod has waited for its guarantee for longer than borrowers may put it off. */
bool pod_is_overdue(const struct pod_info *info);

/*
 * Keeps the time for which each pod has waited within its guarantee; call it every second or so.
 * Calls `overdue` for each pod that has just become that. Returns when the next one will if
 * nothing changes, or FOREVER.
 */
int64_t budgets_note_waiting(struct ledger *ledger, int64_t now,
                             void (*overdue)(void *arg, struct pod_info *info), void *arg);
