/*
 * Kubelet never unprepares a claim if it has lost its own record of it, and the claim would keep
 * its room for ever. So the agent asks the API server about each claim whose known pods have gone.
 */
#pragma once

#include "features/dra/agent/driver.h"

/* Longer than kubelet takes to end the containers of a deleted pod, also after a restart. */
enum { LEFTOVER_MS = 5 * 60 * 1000 };

/*
 * Asks about one such claim. It learns the pods that have come to share the claim, and forgets a
 * claim that has not been allocated on this node for LEFTOVER_MS.
 */
void leftovers_check_next(struct dra_driver *driver);
