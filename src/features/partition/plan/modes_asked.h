/* The changes of mode that control asks of a node's agent. Each stays until it is over. */
#pragma once

#include "features/partition/plan/mode_plan.h"

/*
 * What control's annotation must be: the changes in progress, less those that cannot end, and the
 * plan's new ones. NULL if there are none. `plan` may be NULL. The caller frees it.
 */
char *modes_to_ask(const struct node *node, const struct mode_plan *plan);

/* Why the card's change is called off, or NULL. */
const char *card_why_called_off(const struct node *node, const struct card_mode *card);
