/* What a container with a booking is given: its cards, its limits and the limiter. */
#pragma once

#include "agent/agent.h"

/* Writes the container's files, and adds to `edits`. Its cards must be in agent->cards. */
int inject_grant(struct agent *agent, const struct pod *pod, const struct request *request,
                 Dp__Edits *edits, struct error *err);

/* Devices for one container. */
struct handout {
    const struct pod *pod;
    struct strings names; /* as the runtime and the CDI spec know them */
    struct strings nodes; /* their own device nodes */
    char *cdi_kind;
};

void handout_done(struct handout *handout);

/* Tells the container's runtime of them, in each of the ways that the settings name. */
void inject_devices(const struct agent *agent, const struct handout *handout, Dp__Edits *edits);
