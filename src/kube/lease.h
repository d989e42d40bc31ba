/* Leases: renewing our own as a sign of life, and reading the Leases of other processes. */
#pragma once

#include "kube/client.h"

/* Marks a Lease that carries an agent's report of usage, and is no sign of life. */
#define LEASE_REPORT_LABEL "kerf.io/usage"

enum { LEASE_SECONDS = 40, LEASE_RENEW_MS = 10000 };

/* For a Lease that only one process writes at a time. Nothing is written before lease_set(). */
struct lease *lease_new(struct kube *kube, const char *namespace, const char *name,
                        const char *holder);

/* Makes this Node the Lease's owner, so that the Lease is deleted with the Node. */
void lease_set_owner(struct lease *lease, const char *node_name, const char *node_uid);

/* Takes the Lease and keeps renewing it, or releases it. */
void lease_set(struct lease *lease, bool held);

/* True once the API server has what lease_set() last asked for, or has forbidden it. */
bool lease_is_settled(const struct lease *lease);

/* What a Lease object says; the strings are borrowed from it. */
struct lease_state {
    const char *name, *holder; /* no holder if it was released */
    int64_t duration_ms;
};

extern const struct field_mask lease_mask[];
struct lease_state lease_read(const json_t *object);

/* The caller frees it. */
char *lease_collection(const char *namespace);

/* The same, for a list or a watch that has no use for the agents' large reports of usage. */
char *lease_collection_without_reports(const char *namespace);
