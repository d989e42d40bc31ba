/*
 * What the partition module does in control.
 *
 * controller.c gives each batch of waiting pods to the planner (plan/plan.h), and those that are
 * left to the mode planner (plan/mode_plan.h). writes.c puts what changed on the Nodes, and
 * controller.c follows what the agents make of it. A node gets one plan at a time, and is paused
 * after a plan that failed. mig_mode.c turns a share in MIG mode into a slice.
 */
#pragma once

#include "control/hooks.h"

extern const struct control_hooks partition_control;
