#include "core/module.h"
#include "features/dra/agent/agent.h"
#include "features/dra/model/settings.h"

const struct module dra_module = {
    .name = "dra",
    .is_chosen = dra_is_on,
    .settings = &dra_settings_table,
    .agent = &dra_agent_hooks,
};
