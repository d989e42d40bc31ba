/* What admission does to a new pod. */
#pragma once

#include "base/json.h"
#include "model/settings.h"

/* Adds JSON Patch operations to the array `patch`, or fails with the reason to refuse the pod. */
int review_pod(const json_t *pod, const char *namespace, const struct settings *settings,
               json_t *patch, struct error *err);
