/*
 * Keeps a DaemonSet in step with the one that is wanted, and leaves alone what the API server or a
 * person has added. An annotation records what was last wanted, so that what is dropped can be told
 * from what was added. No I/O.
 */
#pragma once

#include "base/json.h"

/* Records an object's present contents in its annotations, which must exist. */
void keep_remember(json_t *wanted);

/* The JSON Patch for `live`, which is empty if it is in step. The caller owns it. */
json_t *keep_patch(json_t *live, const json_t *wanted);
