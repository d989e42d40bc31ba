#pragma once

#include "inspect/hooks.h"

/* The hook `explain_pod`: what the cycle and the pod's own devices do not tell of its claims. */
void claims_explain_pod(struct cluster *cluster, const json_t *object, json_t *report);
void claims_explain_confined(const struct confinement *scope, const json_t *object, json_t *report);
