/* Kubernetes' strategic merge patch, for pods. */
#pragma once

#include "base/json.h"

/* Edits `pod`, and leaves `patch` alone, which may be NULL. After a failure the pod is half done.
 */
int pod_merge(json_t *pod, const json_t *patch, struct error *err);

/* The object under `key`, which is made if need be. */
json_t *pod_part(json_t *parent, const char *key);
