/* The metrics of teams. */
#pragma once

#include "core/ledger.h"

void budget_metrics(const struct ledger *ledger, const struct settings *settings, struct buf *out);
