#include "agent/parts.h"

#include "base/log.h"

const struct agent_part *const agent_parts[N_AGENT_PARTS] = {&fabric_agent_part, &slices_agent_part,
                                                             &lend_agent_part};

int agent_parts_start(struct agent *agent, struct error *err)
{
    for (size_t i = 0; i < N_AGENT_PARTS; i++) {
        const struct agent_part *part = agent_parts[i];
        if (strings_has(&agent->options.without, part->name))
            log_info("%s is switched off", part->name);
        else if (!(agent->parts[i] = part->start(agent, err)))
            return error_wrap(err, "%s", part->name);
    }
    return 0;
}
