#include "agent/hooks.h"

#include "base/log.h"

static size_t count_modules(void)
{
    size_t count = 0;
    while (modules[count])
        count++;
    return count;
}

int agent_start_modules(struct agent *agent, struct error *err)
{
    AUTO(strings) logged = {0}; /* several modules may be one feature */
    for (size_t i = count_modules(); i-- > 0;) {
        const struct module *module = modules[i];
        if (!module->agent || module_is_unchosen(module, &agent->settings))
            continue;
        if (!module_is_off(module, &agent->options.without)) {
            agent->module_states[i] = module->agent->start(agent, err);
            if (!agent->module_states[i])
                return error_wrap(err, "%s", text_or(module->feature, module->name));
        } else if (!strings_has(&logged, module->feature)) {
            log_info("%s is switched off", module->feature);
            strings_add(&logged, module->feature);
        }
    }
    return 0;
}

const char *agent_hooks_why_lost(const struct agent *agent, const char *resource, const char *id)
{
    for_each_agent_hook (agent, why_lost) {
        const char *why = hooks->why_lost(state, resource, id);
        if (why)
            return why;
    }
    return NULL;
}

int64_t agent_hooks_active_at(const struct agent *agent, const char *uid, const char *container)
{
    int64_t latest = 0;
    for_each_agent_hook (agent, active_at)
        latest = max64(latest, hooks->active_at(state, uid, container));
    return latest;
}

void agent_hooks_card_sampled(struct states *card, const struct card_activity *activity,
                              int64_t now)
{
    for_each_module (module)
        if (module->agent && module->agent->card_sampled)
            module->agent->card_sampled(card, activity, now);
}

bool agent_hooks_pause_revocable(const struct states *card, int64_t now)
{
    for_each_module (module) {
        const struct agent_hooks *hooks = module->agent;
        if (hooks && hooks->pauses_revocable && hooks->pauses_revocable(card, now))
            return true;
    }
    return false;
}
