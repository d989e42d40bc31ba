/*
 * Moves each card between sharing, MIG and MPS, as wanted_mode.h says.
 *
 * A card that is to be partitioned first takes no more shares. It is withheld from sharing once it
 * has none, and only then changes its mode. A card leaves a mode once its last slice has gone.
 */
#pragma once

#include "api/deviceplugin/checkpoint.h"
#include "features/partition/agent/manager.h"

/* Keeps a gpu_state for each of the node's cards, and sets `wanted_mode` and `is_withheld`. */
void modes_follow(struct partition_manager *manager);

/* Starts the card's next job, if one is due: to begin a mode, to read the card, or to leave. */
void modes_advance(struct partition_manager *manager, struct gpu_state *card,
                   const struct checkpoint *checkpoint);
