/*
 * The agent as the DRA driver gpu.nvidia.com.
 *
 * Control allocates a claim, and kubelet then asks the agent to prepare it. The agent reads the
 * allocation, checks that it fits, and answers with one CDI device for each result. It also tells
 * control what selectors may ask of the cards, and lists the devices in ResourceSlices. Each file
 * calls only those below it in this list:
 *
 *   agent.c            the hooks, and the pass that keeps all that is published current
 *   prepare.c          kubelet's calls: prepare and unprepare
 *   leftovers.c        forgets claims that kubelet never unprepared
 *   claim_files.c      keeps the records and the CDI spec in step with the prepared claims
 *   record.c           a prepared claim as it is stored on the node
 *   resource_slices.c  keeps the node's ResourceSlices
 *   node_devices.c     the node's cards and MIG slices, as DRA shows them
 *   driver.h           the state that they all share
 */
#pragma once

#include "agent/hooks.h"

extern const struct agent_hooks dra_agent_hooks;
