/* The commonest of kube-scheduler's own checks, which `why` cannot ask it about. */
#pragma once

#include "model/ledger.h"

/*
 * What keeps a pod off a node, to follow "N nodes", or NULL. It knows selectors, required node
 * affinity, taints, cordons, processors and memory; not volumes, ports or other pods' affinity.
 */
const char *why_not_eligible(const struct pod *pod, const json_t *spec, const struct node *node, const json_t *node_object);
