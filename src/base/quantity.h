/* Kubernetes quantities: "3", "3k", "1Gi", "500m", "1e3". */
#pragma once

#include "base/error.h"

/* Reads a quantity in thousandths, rounded away from zero. Fails if that overflows int64. */
int quantity_parse_milli(const char *text, int64_t *ret, struct error *err);

/* Likewise in billionths, the finest that Kubernetes keeps. Fails if the units overflow int64. */
int quantity_parse_nano(const char *text, __int128 *ret, struct error *err);

/* Reads a quantity that must be a whole number within the bounds. The error states the bounds. */
int quantity_parse_whole(const char *text, int64_t least, int64_t most, int64_t *ret,
                         struct error *err);
