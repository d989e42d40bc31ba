/*
 * The parts of the report of `kerf why` that need only a ledger. The command makes them from the
 * ledger that it has read, and control from its own for a user who may not read the cluster.
 */
#pragma once

#include "core/ledger.h"

/* The start of any pod's report, with the warnings for its `object`. The caller owns it. */
json_t *why_begin(const struct pod *pod, const json_t *object, const struct settings *settings);

/* Adds the summary and the `holds` of a bound pod. `agent_metrics` may be NULL. */
void why_add_bound(json_t *report, const struct ledger *ledger, struct pod *pod,
                   const json_t *object, const json_t *agent_metrics);

/* Why kerf would not even try to place an unbound pod, or NULL. The caller frees it. */
char *why_no_cycle(const struct pod *pod, const json_t *object, const struct settings *settings);

/* Adds the summary of an unbound pod, and what kube-scheduler said. `cause` may be NULL. */
void why_add_summary(json_t *report, const struct pod_info *info, const json_t *object,
                     const char *cause);

/* Runs the cycle and adds its `steps`. With a `namespace`, they name nothing outside of it. */
void why_add_steps(json_t *report, struct ledger *ledger, struct pod_info *info,
                   const json_t *object, const char *namespace);

/* Call it once the steps are complete. If none helps, it adds `blockedBy` and `never`. */
void why_conclude(json_t *report, struct ledger *ledger, const json_t *object);
