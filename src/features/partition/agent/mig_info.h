/* HAMi's metric of which container has which MIG device, for joining with DCGM's metrics. */
#pragma once

#include "features/partition/agent/manager.h"

void mig_info_metrics(const struct partition_manager *manager, struct buf *out);
