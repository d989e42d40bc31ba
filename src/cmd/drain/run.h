/* One run of `kerf cordon`, `uncordon` or `drain`, and its steps that call the cluster. */
#pragma once

#include "cmd/drain/plan.h"
#include "inspect/cluster.h"

struct drain_run {
    struct cluster cluster;
    struct cluster_options options;
    struct drain_target target;
    struct drain_rules rules;
    enum { DRY_RUN_NONE, DRY_RUN_CLIENT, DRY_RUN_SERVER } dry_run;
    int64_t grace_seconds; /* negative for each pod's own */
    int64_t deadline;      /* by now_ms(); FOREVER for none */

    json_t *cards; /* the target's, once drain_set_cordon() has read the Node */

    /* By UID: `namespace`, `pod`, `state` and perhaps `why`, as docs/operating.md lists them. */
    json_t *pods;
    int n_evicting; /* calls that have yet to be answered */
};

/* Prints a line of progress: on the standard output, unless that is for JSON. */
void drain_say(const struct drain_run *run, const char *format, ...) PRINTF(2, 3);

int drain_set_cordon(struct drain_run *run, bool is_cordoned, struct error *err);

/* Evicts the pods on the cards, and waits until the ledger has none. Call cluster_read() first. */
int drain_evict(struct drain_run *run, struct error *err);
