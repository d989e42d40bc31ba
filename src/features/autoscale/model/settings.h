/* The setting that switches the feature on. The chart sets it from autoscale.enabled. */
#pragma once

#include "core/settings.h"

extern const struct settings_table autoscale_settings_table;

bool autoscale_is_on(const struct settings *settings);
