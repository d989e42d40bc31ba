/* Which ComposableResources a second-generation request should have, and on which nodes. */
#pragma once

#include "model/claim.h"

struct spread_node {
    const struct berth *berth;
    bool has_agent;
    bool stranger; /* the fabric does not know it */
};

struct spread {
    const json_t *request;
    json_t *requests, *children; /* all that are stored, by name */
    const struct spread_node *nodes;
    size_t n_nodes;
    char *(*make_name)(void); /* for a new child; the caller of it frees the name */
    const json_t *written;    /* by UID, statuses that the stored requests may not show yet */
};

/* The request's next `status`. Its `resources` list exactly the children that are to exist. */
json_t *spread_plan(const struct spread *spread);

bool is_child_of(const json_t *child, const char *request);
