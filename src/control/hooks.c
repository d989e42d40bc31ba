#include "control/hooks.h"

#include "base/log.h"

int control_start_modules(struct control *control, struct error *err)
{
    for_each_module (module) {
        if (!module->control || !module->control->start ||
            module_is_unchosen(module, &control->settings))
            continue;
        if (module_is_off(module, &control->options.without)) {
            log_info("%s is switched off", module->feature);
            continue;
        }
        void *state = module->control->start(control, err);
        if (!state)
            return error_wrap(err, "%s", text_or(module->feature, module->name));
        control->module_states[module_index(module)] = state;
    }
    return 0;
}

bool control_sees_group(const struct control *control, const json_t *pod)
{
    for_each_control_hook (control, names_group)
        if (hooks->names_group(state, pod))
            return true;
    return false;
}
