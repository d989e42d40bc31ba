#include "core/module.h"

const struct module budget_module = {.name = "budget", .feature = "budgets"};
