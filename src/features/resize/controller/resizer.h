/*
 * Control's part in resizes: steps 1 and 3 of vendor/nvidia/public/resize_order.h.
 *
 * Each step is one write that names the version of the pod on which it was decided. Room that a
 * share grows into counts in the ledger from the decision on, until the watch shows any later
 * version: by then the write has landed, or never can. A new leader changes each pod that has a
 * request, for the same reason, and places no pod until it has seen those changes.
 */
#pragma once

#include "control/hooks.h"

struct resizer *resizer_start(struct control *control);

/* These are the hooks of the same names. */
void resizer_resume(struct resizer *resizer);
void resizer_node_changed(struct resizer *resizer, const char *name, const json_t *object);
void resizer_pod_changed(struct resizer *resizer, const struct pod_info *info);
void resizer_fence(struct resizer *resizer);
bool resizer_is_restoring(const struct resizer *resizer);
void resizer_metrics(const struct resizer *resizer, struct buf *out);
