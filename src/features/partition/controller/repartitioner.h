/* The controller's state, which its files share. */
#pragma once

#include "control/hooks.h"

/* What the controller remembers of a node that is cut into slices. Times are of now_ms(). */
struct partitioned_node {
    char *name, *version; /* the Node's resourceVersion */
    json_t *labels;

    int64_t plan_id;
    int64_t pending_until;    /* how long pods may count on that plan being applied */
    int64_t unwritable_until; /* the last write of a plan failed */

    int64_t failed_id, paused_until;
    int failures;                /* in a row */
    struct strings failed_cards; /* the UUIDs of the cards on which plans have failed lately */
    int64_t failed_cards_until;

    uint64_t last_refused; /* a hash of the last plan by hand that was refused, and of the reason */
    UT_hash_handle hh;
};

struct repartitioner {
    struct control *control;
    struct partitioned_node *nodes;
    struct timer *initialise; /* does what is due for the nodes, even if no pod waits */
    uint64_t plans, failed_plans, mode_changes;
};

/* For a plan to be applied; after that its pods are served elsewhere. */
enum { PATIENCE_MS = 30000 };

static inline struct partitioned_node *find_node_state(const struct repartitioner *repartitioner,
                                                       const char *name)
{
    struct partitioned_node *state;
    HASH_FIND_STR(repartitioner->nodes, name, state);
    return state;
}
