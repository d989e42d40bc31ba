/* The annotations of a node that is cut into slices. nos's names keep its dashboards working. */
#pragma once

#define NODE_PARTITIONS "kerf.io/slices"
#define NODE_PLAN_PARTITIONS "kerf.io/spec-slices"
#define NODE_PLAN "nos.nebuly.com/spec-partitioning-plan"
#define NODE_PLAN_APPLIED "nos.nebuly.com/status-partitioning-plan"
#define NODE_PLAN_COUNTS "nos.nebuly.com/spec-gpu-" /* and INDEX-PROFILE */
#define NODE_PLAN_FAILED "kerf.io/failed-plan"
#define NODE_PLAN_OWN_COUNTS "kerf.io/spec-counts" /* those counts as control last wrote them */

#define NODE_MODE_RULES "kerf.io/card-modes"    /* by an administrator */
#define NODE_MODES_ASKED "kerf.io/spec-modes"   /* by control */
#define NODE_MODE_STATUS "kerf.io/status-modes" /* by the agent */
