/*
 * Which gang gets room held for it: the first in line that has waited long, and one at a time, so
 * that two never wait for each other's nodes. The times are those of sched/reserve.h.
 */
#pragma once

#include "features/gang/plan/line.h"
#include "sched/reserve_group.h"

/* Ends held room that has run out, and returns the gang for which it is now to be planned, if any.
 */
struct gang *holding_review(const struct reserve_round *round);

/* Holds room for that gang. If none is worth waiting for, the gang loses its turn for a while. */
bool holding_begin(const struct reserve_round *round, struct gang *gang, const json_t *specs);

/* "room is held for it on 2 nodes; pods yet to leave: 3", or NULL. The caller frees it. */
char *holding_describe(const struct gang *gang);
