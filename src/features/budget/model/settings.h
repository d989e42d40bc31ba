/* The settings for team budgets. */
#pragma once

#include "core/settings.h"

struct budget_settings {
    struct strings composite_namespaces; /* whose quotas may cover other namespaces */
    int64_t take_back_seconds;
};

const struct budget_settings *budget_settings(const struct settings *settings);

extern const struct settings_table budget_settings_table;
