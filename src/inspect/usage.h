/*
 * The report of `kerf usage -o json`, for all who show it. docs/usage.md lists its keys.
 *
 * A module makes the report from a ledger and from the totals that it keeps in kerf's namespace.
 * Reading those takes the right to list ConfigMaps and Leases there, which control has.
 */
#pragma once

#include "inspect/cluster.h"

enum { USAGE_KEPT_DAYS = 400 };

/* The strings need not outlive the call that is given the query. */
struct usage_query {
    const char *namespace; /* the report shows nothing of any other; NULL for all */
    const char *by;        /* "namespace", "team", "pod" or "label:KEY"; NULL for the first */
    const char *from, *to; /* the first and the last day as YYYY-MM-DD; NULL for the defaults */
    int days;              /* without `from`: how many days end with `to`; 0 for 30 */
    bool omits_pods;       /* leaves the list `pods` empty */
};

/* All of these must last until the report is done. The ledger may change meanwhile. */
struct usage_source {
    struct kube *kube;
    const struct ledger *ledger;
    const struct settings *settings;
    const char *own_namespace; /* kerf's */
};

/* Takes `report`. That is NULL on failure, and `err` then says why. */
typedef void usage_done_fn(void *arg, json_t *report, const struct error *err);

/* Calls `done` once: from the loop, or at once if the query is malformed. */
void usage_report_start(const struct usage_source *source, const struct usage_query *query,
                        usage_done_fn *done, void *arg);

/* The same, waited for. NULL on failure. The caller owns the result. */
json_t *usage_report_awaited(const struct usage_source *source, const struct usage_query *query,
                             struct error *err);

/* The same after cluster_read(). */
json_t *cluster_usage(struct cluster *cluster, const struct usage_query *query, struct error *err);
