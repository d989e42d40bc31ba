/*
 * When an agent writes its report. A quiet node writes every five minutes, and one without pods not
 * at all. Changes are written sooner, out of a budget: a write every 30 s, and a few for each pod
 * that comes or goes, which costs the API server several writes anyway.
 */
#pragma once

#include "features/usage/plan/meter.h"

enum { PACE_REFILL_MS = 30000, PACE_BURST = 10, PACE_FOR_START = 4, PACE_FOR_END = 1 };

/* Times are by a clock that never steps. */
struct report_pace {
    int64_t credit_ms, credited_at; /* a write costs PACE_REFILL_MS */
    int64_t written_at, interval_ms;
    bool is_behind; /* there is something that has not been written */
    enum urgency urgency;
};

struct report_pace pace_new(int64_t now);

/* Notes that the report has changed, and adds so many writes to the budget. */
void pace_note(struct report_pace *pace, enum urgency urgency, int n_writes);

/* Whether to write now. If so, the write is taken to be made. */
bool pace_take(struct report_pace *pace, int64_t now);
