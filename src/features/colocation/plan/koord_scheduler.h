/* Whether kerf or Koordinator's scheduler is to place a pod that was written for it. No I/O. */
#pragma once

#include "base/json.h"

#define KOORD_SCHEDULER "koord-scheduler"

/* These keep what koord_scheduler_is_installed() reads. */
extern const struct field_mask koord_deployment_mask[], koord_lease_mask[];

/*
 * The arguments have the Deployments and the Leases named KOORD_SCHEDULER, by key, and the Unix
 * time. A scheduler that is down for a while still counts, so that its pods wait for it.
 */
bool koord_scheduler_is_installed(const json_t *deployments, const json_t *leases, int64_t now);

/*
 * Returns the name of a resource or a node label by which the pod asks for a device that only
 * Koordinator's scheduler allocates, or NULL if kerf can serve all of the pod. It is borrowed.
 */
const char *koord_pod_other_device(const json_t *spec);
