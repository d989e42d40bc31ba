/* Which node a pod gets. */
#pragma once

#include "plan/fit.h"

/* How full a node's cards are, from 0 to 30, as HAMi scores it. */
float node_score(const struct node *node);

/* Like fit_pod(), with the policy's cards and its cost for this node. Lower is better. */
bool place_on(const struct placing *placing, const struct node *node, struct grants *ret,
              double *ret_cost, struct refusal *why);

/*
 * The first of `nodes` with the lowest cost, with its grants in `ret`; NULL if none fits. The nodes
 * must be the ledger's own, or NULL.
 */
struct node *place_pod(const struct placing *placing, struct node *const *nodes, size_t n_nodes,
                       struct grants *ret);

/* For a pod that fits nowhere: what it wants against the most that is free. The caller frees it. */
char *place_shortage(const struct placing *placing, struct node *const *nodes, size_t n_nodes);
