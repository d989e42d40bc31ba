#include "features/budget/model/settings.h"

#include <assert.h>

#include "core/settings_table.h"

#define SETTINGS_STRUCT budget_settings

static const struct setting rows[] = {
    {SETTING("compositeQuotaNamespaces", LIST, composite_namespaces, ""),
     VALID(text_is_name, "the name of a namespace")},
    {SETTING("takeBackAfterSeconds", INT, take_back_seconds, "600"), RANGE(0, 31536000)},
    {0},
};

static const struct state_type settings_state = {.size = sizeof(struct budget_settings)};

const struct settings_table budget_settings_table = {.rows = rows, .state = &settings_state};

const struct budget_settings *budget_settings(const struct settings *settings)
{
    const struct budget_settings *own = states_find(&settings->states, &settings_state);
    assert(own);
    return own;
}
