/* What admission does to a new pod. */
#pragma once

#include "model/grant.h"

/* Adds JSON Patch operations to the array `patch`, or fails with the reason to refuse the pod.
 * `allowance` is what the namespace's quota leaves. */
int review_pod(const json_t *pod, const char *namespace, const struct settings *settings,
               struct load allowance, json_t *patch, struct error *err);

/* Whether a pod with this spec goes to kerf's scheduler if it asks for a card. */
bool review_is_ours(const json_t *spec, const struct settings *settings);
