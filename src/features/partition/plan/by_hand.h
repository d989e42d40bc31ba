/* Finds places for the slices of a plan that was written by hand, as counts (model/counts.h). */
#pragma once

#include "features/partition/plan/geometry_plan.h"

enum by_hand_result {
    BY_HAND_PLANNED,
    BY_HAND_WAITS, /* for a card that is about to be in MIG or MPS mode */
    BY_HAND_REFUSED,
};

static inline bool node_has_plan_by_hand(const struct node *node)
{
    return node_partitions(node)->own_counts;
}

/*
 * Gives each card whose counts were edited exactly those slices, and keeps those in use. Unless
 * that can be done for all of them, the plan is of no further use and `why` has the reason.
 */
enum by_hand_result geometry_plan_by_hand(struct geometry_plan *plan, struct error *why);
