/*
 * Whether what the ledger holds is still the cluster's state.
 *
 * A watch whose packets are dropped looks like a quiet cluster for over a minute. So the API server
 * is also asked for one node every few seconds, without waiting for the answer.
 */
#pragma once

#include "inspect/cluster.h"

/* A zeroed struct with a `cluster` is in contact. */
struct contact {
    struct cluster *cluster;
    bool is_asking;
    int64_t asked_at;    /* by the wall clock, which counts a machine's sleep */
    int64_t answered_at; /* likewise */
    char *failure;       /* of the last call, or NULL */
};

/* Sends the next call if it is due. */
void contact_keep(struct contact *contact);

/* Why the ledger may be out of date, or NULL. The caller frees it. */
char *contact_why_lost(const struct contact *contact);
