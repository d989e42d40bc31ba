#pragma once

#include "core/settings.h"

extern const struct settings_table dra_settings_table;

/* The setting `dra`. It is off unless asked for, since NVIDIA's own driver has the same name. */
bool dra_is_on(const struct settings *settings);
