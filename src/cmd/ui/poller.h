/*
 * Keeps the agents' measurements fresh, at a rate that does not grow with the cluster.
 *
 * Each agent is asked once at first, a few at a time, as `kerf status` would. After that the one
 * that was asked longest ago goes next, and the rate is capped. The node that a page has open is
 * asked more often. Nothing here waits for an answer.
 */
#pragma once

#include "inspect/cluster.h"

enum { POLL_EVERY_MS = 5000, POLL_OPEN_EVERY_MS = 2000, POLLS_A_SECOND = 10 };

/* A zeroed struct with a `cluster` has no measurements. */
struct agent_poller {
    struct cluster *cluster;
    json_t *agent_metrics; /* as agent_metrics_read() gives them */
    uint64_t n_changes;    /* of those */
    bool is_forbidden;

    struct polled_agent *agents;
    char *open_node;
    int64_t open_until, next_at, forbidden_until;
    int n_running;
};

/* Sends the calls that are due. It is to be called POLLS_A_SECOND times a second. */
void poller_run(struct agent_poller *poller);

/* Notes that a page shows this node's containers. That lapses unless it is repeated. */
void poller_note_open(struct agent_poller *poller, const char *node);

/* Drops all measurements, when they have not been kept fresh. */
void poller_forget(struct agent_poller *poller);

/* How many seconds pass until each agent has been asked again. */
int64_t poller_period_seconds(const struct agent_poller *poller);
