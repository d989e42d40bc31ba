/*
 * Takes a shared card out of sharing without failing a pod. The Node first says that the card takes
 * no more. Once control has had time to see that, the node's pods are listed afresh, since the
 * watch can lag behind a bind.
 */
#pragma once

#include "features/partition/agent/manager.h"

bool card_is_published_as_shared(const struct agent *agent, const struct gpu_state *card);

/* For a card that is to have slices: takes the next step, and returns true once no pod can get it.
 */
bool closing_advance(struct partition_manager *manager, struct gpu_state *card);
