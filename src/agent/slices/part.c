#include "agent/parts.h"

static void *start(struct agent *agent, UNUSED struct error *err)
{
    return agent;
}

const struct agent_part slices_agent_part = {.name = "slices", .start = start};
