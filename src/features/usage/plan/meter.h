/* Turns the samples of a share into its figures and the day's sums. There is no I/O. */
#pragma once

#include "features/usage/model/node_report.h"

enum {
    IDLE_AFTER_MS = 10000, /* without a kernel */
    LONG_IDLE_MS = 30000,  /* after which its next kernel is reported at once */
};

/* A share's booking and its latest sample, over all its cards. */
struct share_reading {
    int64_t count, booked_mib, booked_cores, card_mib;
    int64_t cards;          /* in parts of WHOLE_CARD */
    int64_t used_mib, load; /* on the card with the most */
    int64_t launches;       /* changes with each kernel; 0 if nothing counts them now */
    bool is_hidden;         /* neither the load nor the launches would show its work */
};

/* How soon the cluster should hear of something. */
enum urgency {
    ROUTINE,
    NOTABLE,
    URGENT, /* a share that might be reclaimed is at work again */
};

/* Adds to `sums` what the share has had since its last sample, within the day of `now`. */
enum urgency meter_observe(struct measured_share *share, const struct share_reading *reading,
                           int64_t now, struct usage_sums *sums);

/* As of its last sample. */
static inline bool share_is_idle(const struct measured_share *share)
{
    return share->sampled_at - share->active_at >= IDLE_AFTER_MS;
}

/* What the share could ask for: its peak and a margin, but no more than it has. */
int64_t suggested_mib(const struct measured_share *share);
int64_t suggested_cores(const struct measured_share *share);

/* Moves the report on to `now`: begins a new day, and forgets pods that ended long ago. */
void meter_advance(struct node_report *report, int64_t now);
