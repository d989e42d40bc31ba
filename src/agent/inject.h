/* What a container with a booking is given: its cards, its limits and the limiter. */
#pragma once

#include "agent/agent.h"

/* Writes the container's files, and adds to `edits`. Its cards must be in agent->cards. */
int inject_grant(struct agent *agent, const struct pod *pod, const struct request *request,
                 Dp__Edits *edits, struct error *err);
