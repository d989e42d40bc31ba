/* Budgets in `kerf status` and `kerf doctor`. */
#pragma once

#include "inspect/hooks.h"

/* The hook `confine`. */
void teams_confine(struct ledger *ledger, const char *namespace);

extern const struct status_table teams_table;
extern const struct inspect_hooks budget_inspect;
