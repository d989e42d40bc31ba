/*
 * Which containers' shares are idle, as their agents report it.
 *
 * An agent keeps the times on its node's disk, so they outlast a restart of the agent and of
 * control. It reports a container that has been idle for 30 s within about a second of its next
 * kernel. Only the ledger of a control that has led has these records, and only for idle shares.
 */
#pragma once

#include "core/ledger.h"

/* An agent with running pods reports at least this often. */
enum { IDLE_REPORT_MS = 300000 };

struct idle_share {
    int64_t since;    /* by the wall clock: its last kernel, or else when it was first measured */
    int32_t used_mib; /* on the card where it has most, rounded up to 16 MiB */
    int32_t peak_mib; /* the same at its highest, today or yesterday */
};

/*
 * False if the container is at work, and also if that is not known: its agent is away or has not
 * reported lately, or the driver would not show its work. A claim is named "claim/NAME".
 * `now` is from now_ms(), and `wall` from wall_ms().
 */
bool idle_share_of(const struct pod_info *info, const char *container, int64_t now, int64_t wall,
                   struct idle_share *ret);

/* For the module that reads the reports: drops the node's records, and notes the report's time. */
void idle_shares_reset(struct node *node, int64_t reported_at);
void idle_shares_add(struct node *node, const char *uid, const char *container,
                     struct idle_share share);
