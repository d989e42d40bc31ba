/*
 * What the controller writes to Nodes. A write succeeds only if the Node is still as the ledger has
 * it, and the ledger expects it at once, so that nothing is booked in its way meanwhile.
 */
#pragma once

#include "features/partition/controller/repartitioner.h"
#include "features/partition/plan/mode_plan.h"

void write_plan(struct repartitioner *repartitioner, const struct geometry_plan *plan);

/*
 * Writes the node's plan by hand, with places for its slices, or else raises an event. Returns true
 * if no other plan may be made for the node now.
 */
bool write_plan_by_hand(struct repartitioner *repartitioner, struct node *node);

/*
 * Brings the changes of mode that are asked for up to date, and adds the copy of the counts to a
 * plan that lacks it. It does nothing while a plan or another write is in flight. `plan` may be
 * NULL.
 */
void write_modes(struct repartitioner *repartitioner, struct node *node,
                 const struct mode_plan *plan);

/* Whether one of the last two has something to do, with no pod waiting. */
bool node_needs_write(const struct node *node);
