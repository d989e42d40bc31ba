#include "features/autoscale/model/settings.h"

#include <assert.h>

#include "core/settings_table.h"

struct autoscale_settings {
    bool is_on;
};

#define SETTINGS_STRUCT autoscale_settings

static const struct setting rows[] = {{SETTING("autoscale", BOOL, is_on, "false")}, {0}};
static const struct state_type settings_state = {.size = sizeof(struct autoscale_settings)};

const struct settings_table autoscale_settings_table = {.rows = rows, .state = &settings_state};

bool autoscale_is_on(const struct settings *settings)
{
    const struct autoscale_settings *own = states_find(&settings->states, &settings_state);
    assert(own);
    return own->is_on;
}
