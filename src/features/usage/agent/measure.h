/* One pass over the node's pods and claims, which brings the agent's report up to date. */
#pragma once

#include "agent/agent.h"
#include "features/usage/plan/pace.h"

/* `node` has the resources of the agent's Node. The node's pods must be synced. */
void measure_node(const struct agent *agent, const struct node *node, struct node_report *report,
                  struct report_pace *pace, int64_t now);

/* Returns NULL unless the report has this pod. */
struct measured_pod *measured_pod_find(const struct node_report *report, const char *uid);
