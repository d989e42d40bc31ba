/* The two forms of patch. Each leaves `object` as it is, and the caller owns the result. */
#pragma once

#include "base/json.h"

/* RFC 7386. The result shares the parts that stay. */
json_t *merge_patch_apply(const json_t *object, const json_t *patch);

/* RFC 6902's add, remove, replace and test. NULL if an operation fails. */
json_t *json_patch_apply(const json_t *object, const json_t *operations);
