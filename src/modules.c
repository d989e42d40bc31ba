/* The one table of modules. core/module.h says what a module is. */
#include "core/module.h"

/* Each row names the struct that a module defines in its own module.c. */
#define MODULES(ROW)         \
    ROW(nvidia_module)       \
    ROW(quota_module)        \
    ROW(late_booking_module) \
    ROW(budget_module)       \
    ROW(gang_module)         \
    ROW(loan_module)         \
    ROW(colocation_module)   \
    ROW(partition_module)    \
    ROW(dra_module)          \
    ROW(fabric_module)       \
    ROW(defrag_module)       \
    ROW(resize_module)       \
    ROW(autoscale_module)    \
    ROW(usage_module)        \
    ROW(intel_module)        \
    ROW(query_module)        \
    /* The end of the table. */

/*
 * The chart passes these words to --without, so they stay valid when a module's row is taken out.
 */
const char released_features[] =
    "slices, lending, fabric, intel, budgets, gangs, usage, queries, resize";

#define DECLARE(name) extern const struct module name;
#define ADDRESS(name) &(name),

MODULES(DECLARE)

const struct module *const modules[] = {MODULES(ADDRESS) NULL};

_Static_assert(LENGTH(modules) - 1 <= MAX_MODULES, "raise MAX_MODULES");
