/* The node's cards and MIG slices, as DRA shows them. */
#pragma once

#include "agent/agent.h"
#include "features/dra/model/attributes.h"

struct node_device {
    struct dra_device device;
    bool is_healthy, is_cordoned;
};

/* A zeroed struct is empty. It borrows from the agent, so it is valid until the loop runs again. */
struct node_devices {
    struct dra_facts facts;
    struct node_device *items; /* the shared cards, and the MIG slices that exist */
    size_t count;
};

void node_devices_done(struct node_devices *devices);

/* False until the agent is serving, and has read which MIG slices there are. */
bool node_devices_are_known(const struct agent *agent);

/* Fills an empty `ret`. */
void node_devices_list(const struct agent *agent, struct node_devices *ret);

/* NVIDIA's "595.45.04" as the semantic version "595.45.4", or NULL. The caller frees it. */
char *semantic_version(const char *text);
