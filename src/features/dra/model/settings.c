#include "features/dra/model/settings.h"

#include <assert.h>

#include "core/settings_table.h"

struct dra_settings {
    bool is_on;
};

#define SETTINGS_STRUCT dra_settings

static const struct setting rows[] = {{SETTING("dra", BOOL, is_on, "false")}, {0}};
static const struct state_type settings_state = {.size = sizeof(struct dra_settings)};

const struct settings_table dra_settings_table = {.rows = rows, .state = &settings_state};

bool dra_is_on(const struct settings *settings)
{
    const struct dra_settings *own = states_find(&settings->states, &settings_state);
    assert(own);
    return own->is_on;
}
