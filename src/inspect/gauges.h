/* What the agents measure, read from their metrics through the API server. */
#pragma once

#include "inspect/view.h"

/*
 * Asks the agents of these nodes. Yields {"UUID": {"memory": bytes, "load": percent}}, and the same
 * under "UUID/namespace/pod/container". An agent that cannot be asked within 3 s is left out.
 */
json_t *gauges_read(struct view *view, struct node *const *nodes, size_t count);

/* Adds those of one agent's metrics. */
void gauges_parse(json_t *gauges, const char *metrics);
