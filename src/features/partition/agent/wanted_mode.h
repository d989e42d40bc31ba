/*
 * Which mode each card is to have. An administrator's rule for the card comes first, and then the
 * Node's label. An automatic card takes the mode that control asks for, and else stays as it is.
 */
#pragma once

#include "features/partition/agent/manager.h"

/* Sets each card's `wanted_mode` and whether it is automatic, and the manager's `rules_fault`. */
void wanted_modes_update(struct partition_manager *manager);

/* Before Hopper, the driver resets a card to switch MIG mode, which a virtual machine may forbid.
 */
bool gpu_needs_reset_for_mig(const struct gpu_facts *facts);

/* Whether an automatic card may be asked for this mode. */
bool auto_card_can_be(const struct gpu_state *card, const struct gpu_facts *facts,
                      enum partition_mode mode);

/* A card's MPS geometry with no slices. It borrows the UUID. */
struct geometry empty_mps_geometry(const struct agent *agent, const struct gpu_facts *facts);
