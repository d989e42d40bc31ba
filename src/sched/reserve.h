/*
 * Which large pods get room held for them, and where. core/reservation.h says what that does, and
 * docs/held-room.md why.
 *
 * Control and `kerf simulate` do the same every few seconds:
 *
 *     reserve_review(&round);
 *     if ((info = reserve_next(&round)))
 *         reserve_for(&round, info, spec);
 */
#pragma once

#include "core/reservation.h"
#include "sched/cycle.h"

enum {
    RESERVE_PAUSE_MS = 30000,
    RESERVE_UNCLAIMED_MS = 60000, /* room that is free this long is not what its holder waits for */
    RESERVE_MOST_DOUBLINGS = 7,
};

struct reserve_round {
    struct ledger *ledger;
    const struct settings *settings;
    int64_t now, wall_now;
};

/* Whether a pod asks for several cards, or for more than half of one. */
bool pod_is_large(const struct ledger *ledger, const struct pod *pod);

/* Ends the reservations that have run out or are of no use, and brings the others up to date. */
void reserve_review(const struct reserve_round *round);

/* When reserve_review() will next end a reservation if nothing changes, or FOREVER. */
int64_t reserve_next_deadline(const struct reserve_round *round);

/* The first pod in line that should have a reservation and has none, or NULL. */
struct pod_info *reserve_next(const struct reserve_round *round);

/*
 * Reserves the room that the fewest pods must leave. Returns NULL if there is none to wait for, and
 * the pod then loses its turn for a while. With no `spec`, the pod may run on any node.
 */
struct reservation *reserve_for(const struct reserve_round *round, struct pod_info *info,
                                const json_t *spec);

/* "2 cards of node1 are held for it, until 3 more pods have left". The caller frees it. */
char *reservation_describe(const struct reservation *reservation);

/* Says so if only held room keeps the pod off one of the cycle's nodes; else NULL. Likewise. */
char *reserve_explain(const struct cycle *cycle);
