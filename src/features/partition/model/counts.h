/*
 * A plan in nos's form: how many slices of each profile each card is to have, but not where.
 *
 * Control writes these counts beside each of its plans, and a copy of them. So counts that differ
 * from that copy were written by hand, or by nos. Counts are an object of texts by "INDEX-PROFILE".
 */
#pragma once

#include "base/json.h"

/* The counts in a Node's annotations, and control's copy. The caller owns each. */
json_t *counts_read(const json_t *annotations);
json_t *counts_read_own(const json_t *annotations);

/* A plan from before control kept a copy has none, so edits cannot be told until it is added. */
bool counts_lack_own(const json_t *annotations);

bool counts_are_by_hand(const json_t *annotations);

/* Adds the copy to the annotations of a patch. */
void counts_write_own(json_t *annotations, const json_t *counts);
