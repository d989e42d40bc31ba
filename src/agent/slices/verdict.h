/* What a plan means for one card. These do no I/O. */
#pragma once

#include "model/layout.h"

/* Fails unless the card could hold all the cuts of `wanted` at once. */
int verdict_check(const struct layout *card, const struct layout *wanted, struct error *err);

/* The smallest change. `doomed` has a bit for each start. */
struct verdict {
    uint64_t doomed;
    bool creates;
};

/*
 * A MIG instance that is no whole slice is made anew, unless its start is among the `taken`. Any
 * other that `wanted` lacks is doomed, taken or not.
 */
struct verdict verdict_of(const struct layout *card, const struct layout *wanted, uint64_t taken);

static inline uint64_t start_bit(const struct cut *cut)
{
    return UINT64_C(1) << cut->start;
}
