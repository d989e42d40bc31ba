#pragma once

#include "core/settings_table.h"

extern const struct settings_table usage_settings_table;

/* The keys of the pod labels by which totals are kept. */
const struct strings *usage_label_keys(const struct settings *settings);
