#include "agent/parts.h"

static void *start(struct agent *agent, UNUSED struct error *err)
{
    return agent;
}

const struct agent_part lend_agent_part = {.name = "lending", .start = start};
