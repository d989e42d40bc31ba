/* When a card's owners are at rest, so that loans may run on it or be placed on it. */
#pragma once

#include "base/util.h"

/* What one sample of a card shows. An owner is any user of it that is not a loan. */
struct card_signs {
    bool owner_ran;    /* by its load, or by its limiter's word */
    bool owner_hidden; /* neither would show it if it did */
    bool knows_loads;  /* the driver gives each process's load */
    bool has_loans;
    unsigned card_load; /* percent */
};

/* A zeroed struct is a card whose owners were never seen busy. Times are in milliseconds. */
struct lull {
    int64_t busy_at;
};

void lull_observe(struct lull *lull, struct card_signs signs, int64_t now);
bool lull_lets_loans_run(const struct lull *lull, int64_t now);

/* Whether the card is published as idle. A zeroed struct is one that is not. */
struct idle_offer {
    bool offered;
    int64_t since; /* when `offered` last changed, or the card was last seen unbooked */
    int relapses;
};

/* Yields true if `offered` changed. Each short-lived offer doubles the next wait, up to 16 times.
 * `lull` may be NULL unless `booked`.
 */
bool idle_offer_update(struct idle_offer *offer, const struct lull *lull, bool booked, int64_t wait,
                       int64_t now);
