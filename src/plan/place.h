/* Which node a pod gets. */
#pragma once

#include "plan/fit.h"

/* How full a node's cards are, from 0 to 30, as HAMi scores it. */
float node_score(const struct node *node);

/* The best of `nodes`, some of which may be NULL, with its grants in `ret`. NULL if none fits. */
struct node *place_pod(struct node *const *nodes, size_t n_nodes, const struct pod *pod,
                       int64_t now, struct grants *ret);

/* For a pod that fits nowhere: what it wants against the most that is free. The caller frees it. */
char *place_shortage(struct node *const *nodes, size_t n_nodes, const struct pod *pod, int64_t now);
