/*
 * MIG and MPS slices in the agent.
 *
 * The Node says which mode each card is to have, and control writes a plan, the slices
 * that each card is to have, into the Node's annotations. The agent makes the hardware follow both,
 * offers the slices to kubelet, and reports what exists. It never destroys a slice that a pod has
 * or has booked.
 *
 * Every event only wakes the partition manager, which then runs reconcile() in agent.c. That pass
 * examines everything afresh, so the first pass after a crash is like any other. Each file calls
 * only those below it in this list:
 *
 *   agent.c             the hooks, and the pass
 *   modes.c             moves each card between sharing, MIG and MPS
 *   closing.c           takes a card out of sharing
 *   apply.c             makes the cards follow the plan
 *   resource_servers.c  offers the slices to kubelet, with one device plugin for each profile
 *   prepare.c           gives a container or a claim its slices
 *   cdi_spec.c          the slices' CDI spec
 *   report.c            the Node's annotations, and metrics
 *   mode_report.c       which cards are changing their mode, or could
 *   wanted_mode.c       which mode each card is to have
 *   lost.c              whether a container's slice still exists
 *   in_use.c            which slices pods have, or have booked
 *   job.c               reads and changes one card, off the loop
 *   mps_daemons.c       starts and ends MPS daemons
 *   faults.c            what has gone wrong, as troubles
 *   desired_plan.c      control's plan, and whether it has been applied or has failed
 *   manager.c           the state that they all share
 *   mode.c, diff.c      a mode's record; what a plan means for one card
 */
#pragma once

#include "agent/hooks.h"

extern const struct agent_hooks partition_agent;
extern const struct flag partition_agent_flags[];
