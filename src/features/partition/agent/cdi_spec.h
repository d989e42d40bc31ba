/* The CDI spec that tells a container runtime which device nodes each slice needs. */
#pragma once

#include "features/partition/agent/manager.h"

#define PARTITION_CDI_KIND "kerf.io/slice"

/* Writes the spec if the slices or the driver's files have changed, or if it has gone. */
int cdi_spec_update(struct partition_manager *manager, struct error *err);

/* A complete slice's name for the runtime. An MPS slice goes by the name of its card. */
const char *cdi_spec_device_name(const struct gpu_state *card, const struct partition *partition);

/* The path of a MIG capability's device node. The caller frees it. */
char *capability_node(int minor);

/* The slice's `containerEdits`. The caller owns them. */
json_t *cdi_spec_edits(const struct partition_manager *manager, const struct gpu_state *card,
                       const struct partition *partition);
