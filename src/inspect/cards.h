/* A node's cards and their slices, as the JSON of `kerf status`. */
#pragma once

#include "inspect/allocations.h"

/* Adds the list `cards` to a node's `report`, and whatever else the modules say of the node. */
void add_cards_report(json_t *report, struct report_scope scope);

/* "serving", "away", "hami" or "none". */
const char *agent_state(const struct node *node);
