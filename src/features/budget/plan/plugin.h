/* The budgets' part in the cycle: the ceiling, the limits of priority, and the step "take-back". */
#pragma once

#include "sched/plugin.h"

extern const struct sched_plugin budget_plugin;
