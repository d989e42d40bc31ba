/*
 * The fabric feature attaches cards from a PCIe fabric to running nodes, and gives them back.
 *
 * Cards are wanted by the composable resource operator's objects (ComposabilityRequest and
 * ComposableResource), and by waiting pods, which get them from the inventory: the manual's "pool".
 * Both become attach requests, which say "so many cards of this model on that node".
 *
 * For each node a state machine compares those requests with the node's record, an annotation that
 * lists its cards from the fabric and the change that is under way. It makes one change at a time,
 * and writes each step to the record before acting on it, so control can be killed at any point.
 * The node's agent follows the record, finds or releases cards, and answers in another annotation.
 *
 *   model/       the record, the agent's report, requests and operations, as plain data
 *   plan/        decisions, with no I/O: the state machine, the inventory, a request's children
 *   client/      carries out operations with the fabric manager, in its provider's protocol
 *   controller/  runs in `kerf control`: watches the objects, calls plan/, writes the results
 *   agent/       runs in `kerf agent`: does the node's half of each step
 *   inspect/     prepares the scheduling plugin for `kerf why`
 *
 * Start with model/record.h and plan/attach.h. docs/fabric.md is the manual.
 */
#include "features/fabric/agent/agent.h"
#include "features/fabric/controller/controller.h"
#include "features/fabric/inspect/why.h"
#include "features/fabric/plan/plugin.h"

const struct module fabric_module = {
    .name = "fabric",
    .feature = "fabric",
    .control_flags = fabric_control_flags,
    .sched = &fabric_plugin,
    .inspect = &fabric_inspect,
    .control = &fabric_control,
    .agent = &fabric_agent,
};
