/*
 * Control's part in reclaiming idle shares.
 *
 * With each batch of waiting pods it looks for idle pods whose room would serve one, and gives
 * them notice. A notice is an annotation, so it outlasts control and `kerf why` can read it. It is
 * withdrawn when the pod works again, or when nobody has wanted its room for a while. When it runs
 * out, control asks for the resize as a user would, or lets the cycle evict the pod.
 */
#pragma once

#include "control/hooks.h"

struct reclaimer *reclaimer_start(struct control *control);

/* These are the hooks of the same names. It takes no pod out of a batch. */
void reclaimer_resume(struct reclaimer *reclaimer);
void reclaimer_pod_changed(struct reclaimer *reclaimer, const struct pod_info *info);
void reclaimer_provision(struct reclaimer *reclaimer, struct pod_info **waiting, size_t count);
void reclaimer_victim_evicted(struct reclaimer *reclaimer, const struct pod_info *victim);
void reclaimer_metrics(const struct reclaimer *reclaimer, struct buf *out);
