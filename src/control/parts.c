#include "control/parts.h"

#include "base/log.h"

const struct control_part *const control_parts[N_CONTROL_PARTS] = {&lend_part, &slices_part,
                                                                   &fabric_part, &intel_part};

int parts_start(struct control *control, struct error *err)
{
    for (size_t i = 0; i < N_CONTROL_PARTS; i++) {
        const struct control_part *part = control_parts[i];
        if (strings_has(&control->options.without, part->name))
            log_info("%s is switched off", part->name);
        else if (!(control->parts[i] = part->start(control, err)))
            return error_wrap(err, "%s", part->name);
    }
    return 0;
}
