/* Days, which are counted from 1970 and are UTC, and the period that a report covers. */
#pragma once

#include "base/error.h"
#include "base/text.h"

struct day_range {
    int32_t first, last;
};

/* YYYY-MM-DD, and RFC 3339 in whole seconds. */
struct timestamp day_text(int32_t day);
struct timestamp moment_text(int64_t ms);

/* `from` and `to` may be NULL, and `days` 0. The result lies within the `kept` days to `today`. */
int day_range_read(const char *from, const char *to, int days, int32_t today, int kept,
                   struct day_range *ret, struct error *err);
