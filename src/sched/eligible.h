/* kube-scheduler's commonest checks, for where it cannot be asked. */
#pragma once

#include "core/ledger.h"

/* Whether a pod's nodeSelector and required node affinity allow the node of this name. */
bool pod_selects_node(const json_t *spec, const char *name, const json_t *labels);

/*
 * Whether the pod's selectors, required node affinity and tolerations allow the node, which is not
 * cordoned. It parses JSON, so ask it last.
 */
bool pod_spec_allows_node(const json_t *spec, const struct node *node);

/* The spec's tolerations with that of held room added, or NULL if it has that. The caller owns it.
 */
json_t *tolerations_with_held_room(const json_t *spec);

#define NOT_SELECTED "not selected by the pod"

/*
 * What keeps a pod off a node, in words that follow "N nodes", or NULL. It knows selectors,
 * required node affinity, taints, cordons, CPU and memory, but not volumes, ports or other pods'
 * affinity.
 */
const char *why_not_eligible(const struct pod *pod, const json_t *spec, const struct node *node);
