/* The state that the files of this folder share. */
#pragma once

#include "agent/agent.h"
#include "api/dra/plugin.h"

struct dra_driver {
    struct agent *agent;
    char *records; /* the folder of the prepared claims' records */

    /* agent.c */
    struct dra_plugin *plugin; /* NULL until the agent is in charge */
    struct timer *next_pass;
    int64_t unlinked_since; /* 0 while kubelet has the driver registered */
    bool has_published;     /* the Node has shown this agent's facts */
    json_t *arrivals;       /* by UID: when each pending pod with claims was first seen */

    /* prepare.c */
    size_t n_preparing;
    uint64_t n_prepared, n_refused;

    bool is_checking_leftover;                     /* leftovers.c */
    size_t next_leftover;                          /* likewise: whose turn it is */
    struct resource_slice_writer *resource_slices; /* NULL until the node's devices are known */
};
