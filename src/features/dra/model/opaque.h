/* The opaque settings that claims and classes have for NVIDIA's driver. */
#pragma once

#include "base/json.h"
#include "base/text.h"

/*
 * Fails, naming it, for a kind or a field that kerf does not know. `configs` is a list of settings,
 * of which other drivers' are passed over. Settings that kerf knows and does not carry out are
 * added to `warnings`, which may be NULL.
 */
int opaque_check(const json_t *configs, struct strings *warnings, struct error *err);
