/* The commonest of kube-scheduler's own checks, for where it cannot be asked: admission and `why`.
 */
#pragma once

#include "model/ledger.h"

/* By its nodeSelector and its required node affinity. */
bool pod_selects_node(const json_t *spec, const char *name, const json_t *labels);

/*
 * What keeps a pod off a node, to follow "N nodes", or NULL. It knows selectors, required node
 * affinity, taints, cordons, processors and memory; not volumes, ports or other pods' affinity.
 */
const char *why_not_eligible(const struct pod *pod, const json_t *spec, const struct node *node,
                             const json_t *node_object);
