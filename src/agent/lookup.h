/* Gathers what admit_find() needs: kubelet's checkpoint, kubelet's pods, the API server's pods. */
#pragma once

#include "agent/agent.h"
#include "plan/admit.h"

/* `caller` is NULL, and `why` says why, unless exactly one pod matched. All is only lent. */
typedef void lookup_fn(void *arg, const struct admission *admission, const struct caller *caller,
                       struct error *why);

/* Keeps agent->kubelet_trouble, so that no pod is bound to a node where it would only fail. */
void lookup_start(struct agent *agent);

/* Finds the containers that ask for `counts` cards, waiting out an outage of up to `patience_ms`.
 * `done` comes once, from the loop. */
void lookup_caller(struct agent *agent, const size_t *counts, size_t n_counts, int64_t patience_ms,
                   lookup_fn *done, void *arg);
