/* The kube-scheduler beside each replica, for election.c and scheduler.c. */
#pragma once

#include "models/models.h"

struct scheduler {
    struct replica *replica;
    char *identity; /* NULL while it is down */
    bool is_leading;
    int64_t frozen_until;

    struct timer *election;
    const json_t *lease;           /* as it saw it last */
    int64_t lease_seen_at;         /* when that changed */
    int64_t failing_since;         /* of its renewals; 0 while they succeed */
    struct scheduling *scheduling; /* while it leads */
};

extern struct scheduler schedulers[N_REPLICAS];

void scheduling_prepare(void);
void scheduling_begin(struct scheduler *scheduler);
void scheduling_end(struct scheduler *scheduler);
