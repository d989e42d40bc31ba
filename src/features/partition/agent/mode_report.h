/* Tells control which cards are changing their mode, and what the automatic ones could be. */
#pragma once

#include "features/partition/agent/manager.h"

/* The text of the annotation (model/card_modes.h), or NULL for none. The caller frees it. */
char *mode_report_text(struct partition_manager *manager);
