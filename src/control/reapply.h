/*
 * Lets a pod's manifest be applied a second time.
 *
 * Admission rewrites parts of a new pod that can never change afterwards, such as its scheduler and
 * its resources. A second `kubectl apply` sets them back, and the API server would refuse that. So
 * the changes that an update brings are put through admission as if the pod were new. Where that
 * gives what the pod already has, the field keeps its value. Any other change is left as it is, for
 * the API server to accept or refuse.
 */
#pragma once

#include "base/json.h"
#include "core/settings.h"

/* A copy of the updated pod, less the amounts that the old pod has too. The caller owns it. */
json_t *reapply_changes(const json_t *pod, const json_t *old);

/* Edits `pod`. `admitted` is the result of reapply_changes(), after the modules' `mutate` hooks. */
void reapply_restore(json_t *pod, const json_t *old, const json_t *admitted, const char *namespace,
                     const struct settings *settings);

/*
 * Which mounts admission takes out depends on all of a container's amounts, so for these
 * `admitted` is a copy of the whole updated pod, after the `mutate` hooks.
 */
bool reapply_adds_mounts(const json_t *pod, const json_t *old);
void reapply_restore_mounts(json_t *pod, const json_t *old, const json_t *admitted);
