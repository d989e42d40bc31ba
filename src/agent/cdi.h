/* The driver's files and device nodes that a container needs, and CDI specs that name them. */
#pragma once

#include "agent/agent.h"

/*
 * The kind ("vendor/class") of a spec that has a device for each of `names`. A spec of NVIDIA's
 * own tools is preferred; without one, ours is written. The caller frees the result.
 */
char *cdi_provide(const struct agent *agent, const struct strings *names, struct error *err);

/* Makes sure that there is a spec for all the cards, if a CDI strategy is in use. */
void cdi_refresh(const struct agent *agent);

/* Keeps a spec of these devices and the driver's files. With no devices, the file is removed. */
int cdi_write(const struct agent_options *options, const char *file, const char *kind,
              json_t *devices, struct error *err);
json_t *cdi_node(const struct agent_options *options, const char *path);

/* Adds those of /dev/nvidiactl and its like that exist. */
void list_control_nodes(const struct agent_options *options, struct strings *out);

/*
 * With the GPU Operator's CDI on, its runtime cannot resolve a bare UUID. While its spec exists,
 * cdi-cri is therefore added to the strategies. A runtime without CDI ignores that.
 */
void cdi_follow_operator(struct agent *agent);

bool uses_strategy(const struct agent *agent, const char *strategy);
bool uses_cdi(const struct agent *agent);

/* The caller frees these. A card's name is its UUID or its index, as the settings say. */
char *card_name(const struct card *card, const struct settings *settings);
char *card_device_node(int minor);
char *device_node_on_host(const struct agent_options *options, const char *path);
