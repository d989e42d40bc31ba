/*
 * Jobs read and change a card's hardware, off the loop. A card has one job at a time, so each of
 * these needs a card with no job, and all but the last one with a mode. When a job ends, it updates
 * the card's state and wakes the manager.
 */
#pragma once

#include "features/partition/agent/manager.h"

/* Reads the card's MIG slices, or checks its MPS daemon. Switches the mode on if it is wanted. */
void job_read(struct partition_manager *manager, struct gpu_state *card);

/* Destroys the MIG slices in `to_delete`, makes those of `wanted` (may be NULL), and reads. */
void job_change(struct partition_manager *manager, struct gpu_state *card, uint64_t to_delete,
                const struct geometry *wanted);

/* Switches the card's mode off. */
void job_leave_mode(struct partition_manager *manager, struct gpu_state *card);

/* Reads the MIG profiles of an automatic card, which may be in any mode or none. */
void job_read_profiles(struct partition_manager *manager, struct gpu_state *card);
