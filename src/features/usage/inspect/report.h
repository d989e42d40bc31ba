#pragma once

#include "inspect/hooks.h"

/* The hook `report_usage`. */
void report_usage(const struct usage_source *source, const struct usage_query *query,
                  usage_done_fn *done, void *arg);
