/* The part of fit_pod() that is about units and tallies. */
#pragma once

#include "plan/fit.h"

/*
 * For a pod with units. On a node whose devices kerf does not know by name, such as slices that
 * NVIDIA's plugin offers, it fits by count and `ret` stays empty. `ret_cost` may be NULL.
 */
bool fit_units(const struct placing *placing, const struct node *node, struct grants *ret,
               double *ret_cost, struct refusal *why);

bool units_stand(const struct booking *hold, int64_t now);

/* Whether the node has enough left of NVIDIA's other resources. */
bool tallies_fit(const struct pod *pod, const struct node *node, struct refusal *why);

/* What a pod with units wants against the most that could be had. The caller frees it. */
char *units_shortage(const struct placing *placing, struct node *const *nodes, size_t n_nodes);
