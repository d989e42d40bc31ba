/* What control does for budgets besides scheduling. */
#pragma once

#include "control/hooks.h"

extern const struct control_hooks budget_control;
