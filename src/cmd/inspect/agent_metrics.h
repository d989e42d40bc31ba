/* What the agents measure, read from their metrics through the API server. */
#pragma once

#include "inspect/cluster.h"

/*
 * Asks the agents of these nodes. Returns {"UUID": {"memory": bytes, "load": percent}}, and the
 * same under "UUID/namespace/pod/container". An agent that cannot be asked within 3 s is left out.
 */
json_t *agent_metrics_read(struct cluster *cluster, struct node *const *nodes, size_t count);

/* Adds the figures from one agent's metrics, which are in Prometheus's text format. */
void agent_metrics_parse(json_t *agent_metrics, const char *metrics);

/* Where the metrics of a node that is in `cluster->agents` are. The caller frees it. */
char *agent_metrics_url(const struct cluster *cluster, const char *node);
