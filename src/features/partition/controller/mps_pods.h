/*
 * An MPS client reaches its server through two folders that the agent mounts, one of them /dev/shm.
 * What the pod's own spec puts in their place hides them, and CUDA then fails to start.
 */
#pragma once

#include "control/hooks.h"

/*
 * Takes out of a new pod each mount at /dev/shm that only made it larger, as is usual for PyTorch.
 * The server's folder is in memory too, and is large.
 */
void mps_pod_mutate(struct admission_request *admission);

/* Warns of what hides the folders all the same. */
void mps_pod_find_warnings(struct warnings *warnings, const json_t *pod);
