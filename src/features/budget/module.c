/*
 * The budget feature gives each team a guarantee and a ceiling, by the elastic quotas of nos,
 * scheduler-plugins and Koordinator. Any free room may be borrowed. A pod that its team's guarantee
 * or fair share covers takes room back from borrowers, whatever their priority.
 *
 *   model/       quotas as they are written, what a pod is charged, and each team's sums
 *   plan/        the plugin: the ceiling, who is entitled to what, and who may be evicted
 *   controller/  runs in `kerf control`: labels, status, events, warnings and metrics
 *   inspect/     the table of teams in `kerf status`, and the check of `kerf doctor`
 *
 * Start with model/teams.h. docs/budgets.md is the manual.
 */
#include "features/budget/controller/controller.h"
#include "features/budget/inspect/inspect.h"
#include "features/budget/model/settings.h"
#include "features/budget/model/teams.h"
#include "features/budget/plan/plugin.h"

const struct module budget_module = {
    .name = "budget",
    .feature = "budgets",
    .settings = &budget_settings_table,
    .ledger = &budget_ledger_hooks,
    .sched = &budget_plugin,
    .control = &budget_control,
    .inspect = &budget_inspect,
};
