/* Follows the agents' reports, and gives the ledger their idle shares: see core/idle.h. */
#pragma once

#include "control/control.h"

/* The ledger must be synced. */
void idle_shares_follow(struct control *control);
