/*
 * Trial nodes: nodes that do not exist, for a what-if that asks how pods would fit on new ones.
 *
 * They are in the ledger like any other, so that plugins see their cards too. Declare the set
 * before the snapshot that uses it: the snapshot must have ended when the set does.
 */
#pragma once

#include "core/ledger.h"

struct trial_nodes {
    struct ledger *ledger;

    /* The rest is private, and starts zeroed. */
    struct strings names;
};

/* Call it within a snapshot. Takes the contents of `resources`. */
struct node *trial_nodes_add(struct trial_nodes *trial, struct node_resources *resources);

/* Takes the nodes out again. No pod is requeued for their coming or going. */
void trial_nodes_done(struct trial_nodes *trial);
