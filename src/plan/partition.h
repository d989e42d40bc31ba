/* How the cards of all nodes are to be cut, for the pods that wait. */
#pragma once

#include "model/ledger.h"

/* One node's part in a plan. */
struct draft {
    struct node *node;
    bool frozen; /* its last plan is on its way: pods may count on that, and it must not change */
    struct layouts layouts;         /* in the order of the node's own */
    const struct strings *troubled; /* UUIDs of cards to try last; may be NULL */
    bool changed;
    struct host spare;
};

/* Starts from the node's slices, or if `frozen` from its plan. It must have a `cutting`. */
void draft_start(struct draft *draft, struct node *node, bool frozen);
void draft_done(struct draft *draft);

/* Fills MIG cards that have no slices with their smallest profile. For cards that no plan names. */
void draft_initialise(struct draft *draft);

/*
 * Changes the drafts to serve `waiting`, which is sorted by falling priority, and sets to NULL
 * each pod whose slices exist or are planned. Places that are NULL already are skipped.
 */
void partition_plan(struct draft *drafts, size_t n_drafts, struct entry **waiting,
                    size_t n_waiting);

/*
 * The MIG profile with the least memory that gives a share what it asks for, on every card of these
 * nodes that has a profile of that name. NULL if there is none. It lasts until they change.
 */
const char *partition_profile_for(const struct node *const *nodes, size_t n_nodes,
                                  const struct request *request, const struct wishes *wishes);
