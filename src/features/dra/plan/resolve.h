/*
 * Turns a pod's claims into what the rest of kerf knows: plain requests and rules for an unbound
 * pod, and devices for a bound one. Fitting, loans, preemption, re-cuts, attaching, quotas, budgets
 * and gangs then need no code for claims.
 */
#pragma once

#include "features/dra/model/claims.h"

/* The ledger hook `resolve_pod`. */
void claims_resolve_pod(struct ledger *ledger, struct pod_info *info, struct pod *pod);
