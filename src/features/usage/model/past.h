/*
 * The bookings that have lately ended or changed, as every replica of control remembers them.
 *
 * What a pod has now is counted from its bind on. So when its booking changes from A to B at time
 * t, a record of A - B from the bind to t puts the sum right. An end is a change to nothing. The
 * records name their times, so whoever adds up a period may see them any number of times.
 */
#pragma once

#include "features/usage/model/totals.h"

enum { MOST_PAST_BOOKINGS = 2048, PAST_KEPT_MS = 900000 };

struct past_booking {
    uint64_t uid; /* a hash */
    char *namespace, *labels;
    enum booked_kind kind;
    struct booked amount; /* may be negative */
    int64_t from, to;
    struct past_booking *prev, *next;
};

/* From now on the ledger, which must be synced, keeps records. `clock` gives the wall's time. */
void past_start(struct ledger *ledger, const struct settings *settings, int64_t (*clock)(void));

/* The ledger hook `allocation_changed`. */
void past_note_change(struct ledger *ledger, struct pod_info *info, struct device_amounts before);

/* The oldest record, or NULL. */
const struct past_booking *past_first(const struct ledger *ledger);

/* Whether the ledger has this pod, or a record of it. */
bool past_knows_pod(const struct ledger *ledger, const char *uid);
