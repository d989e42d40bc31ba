#include "features/usage/plan/pace.h"

#include "core/idle.h"

/* After a change, routine writes follow at intervals that double from this. */
enum { FIRST_INTERVAL_MS = 5000, MOST_CREDIT_MS = PACE_BURST * PACE_REFILL_MS };

struct report_pace pace_new(int64_t now)
{
    return (struct report_pace){.credit_ms = MOST_CREDIT_MS,
                                .credited_at = now,
                                .written_at = now,
                                .interval_ms = FIRST_INTERVAL_MS};
}

void pace_note(struct report_pace *pace, enum urgency urgency, int n_writes)
{
    pace->is_behind = true;
    if (urgency > pace->urgency)
        pace->urgency = urgency;
    pace->credit_ms = min64(pace->credit_ms + (int64_t)n_writes * PACE_REFILL_MS, MOST_CREDIT_MS);
}

static bool is_due(const struct report_pace *pace, int64_t now)
{
    int64_t waited = now - pace->written_at;
    if (pace->urgency == URGENT || waited >= IDLE_REPORT_MS)
        return true;
    if (pace->urgency == NOTABLE)
        return pace->credit_ms >= PACE_REFILL_MS;
    return waited >= pace->interval_ms && pace->credit_ms > MOST_CREDIT_MS / 2;
}

bool pace_take(struct report_pace *pace, int64_t now)
{
    pace->credit_ms = min64(pace->credit_ms + now - pace->credited_at, MOST_CREDIT_MS);
    pace->credited_at = now;
    if (!pace->is_behind || !is_due(pace, now))
        return false;
    pace->interval_ms = min64(2 * pace->interval_ms, IDLE_REPORT_MS);
    if (pace->urgency != ROUTINE)
        pace->interval_ms = FIRST_INTERVAL_MS;
    pace->credit_ms = max64(0, pace->credit_ms - PACE_REFILL_MS);
    pace->written_at = now;
    pace->is_behind = false;
    pace->urgency = ROUTINE;
    return true;
}
