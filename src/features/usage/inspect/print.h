/* The report as a table and as CSV. Both are a report_print_fn. */
#pragma once

#include "base/buf.h"
#include "base/json.h"

void usage_print_table(const json_t *report, bool colour, struct buf *out);
void usage_print_csv(const json_t *report, bool colour, struct buf *out);
