/* Which slices and cards pods have, or have booked. A `checkpoint` must be of all resources. */
#pragma once

#include "api/deviceplugin/checkpoint.h"
#include "features/partition/agent/manager.h"

/* Sets each card's `in_use` and each slice's `is_assigned` and `used`, from the local pods. */
void in_use_mark(struct partition_manager *manager, const struct checkpoint *checkpoint);

/*
 * The watch can lag, so it is not enough for destroying a slice. This lists the node's pods afresh
 * for the withdrawn slices that kubelet has dropped, and takes those that no pod has on to
 * STAGE_CLEARED.
 */
void in_use_recheck(struct partition_manager *manager);

/* Whether a live pod or a prepared claim has booked a share of the card. */
bool in_use_card_is_booked(const struct agent *agent, const char *uuid);

/* Whether a live pod has the card, or a part of it, from a plugin other than that for shares. */
bool in_use_card_is_assigned(const struct agent *agent, const char *uuid,
                             const struct checkpoint *checkpoint);

/* Whether a pod with slices is bound to the node, and kubelet has yet to ask for some of them. */
bool in_use_awaits_admission(const struct agent *agent);
