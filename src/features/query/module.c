/*
 * Control's answers to users who may not read the cluster. inspect/query.h is the asking side.
 *
 *   controller.c   follows the Queries, takes the namespaces in turn, and deletes what is left over
 *   worker.c       runs one function in a forked copy of control
 *   answer.c       that function: reads a Query, and writes its report
 */
#include "features/query/controller.h"

const struct module query_module = {
    .name = "query",
    .feature = "queries",
    .control = &query_control_hooks,
};
