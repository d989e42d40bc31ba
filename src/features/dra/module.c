/*
 * Dynamic Resource Allocation: kerf as the driver gpu.nvidia.com, and as the allocator of its own
 * claims. So claims and device plugin pods are booked in one ledger, and can share a card.
 *
 *   cel/          the language of selectors
 *   model/        claims, classes and a node's facts; start at model/claims.h
 *   plan/         turns a pod's claims into requests and rules, with no I/O
 *   controller/   control's side: admission, and the writes of a bind
 *   agent/        the node's side: ResourceSlices, and preparing claims through CDI
 */
#include "features/dra/agent/agent.h"
#include "features/dra/controller/controller.h"
#include "features/dra/inspect/inspect.h"
#include "features/dra/model/node_state.h"
#include "features/dra/model/settings.h"
#include "features/dra/plan/plugin.h"
#include "features/dra/plan/resolve.h"

static const struct ledger_hooks dra_ledger_hooks = {
    .sources = dra_sources,
    .read_pod = pod_claims_read,
    .resolve_pod = claims_resolve_pod,
    .keeps_pod = claims_keep_pod,
    .pod_put = claims_pod_put,
    .pod_removed = claims_pod_removed,
    .read_node = dra_read_node,
    .node_put = claims_node_put,
};

const struct module dra_module = {
    .name = "dra",
    .is_chosen = dra_is_on,
    .settings = &dra_settings_table,
    .ledger = &dra_ledger_hooks,
    .sched = &dra_plugin,
    .inspect = &dra_inspect,
    .control = &dra_control_hooks,
    .agent = &dra_agent_hooks,
};
