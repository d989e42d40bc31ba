/*
 * Colocation: lends the CPU and memory that a node's pods leave idle to pods of lower priority, as
 * Koordinator does, and with Koordinator's ConfigMap, kinds and labels. docs/lending.md is the
 * manual. GPU time is lent by features/loan.
 *
 * A pod that requests batch or mid resources is a borrower, and the others are owners. The feature
 * is a loop through each node's NodeMetric:
 *
 *   1. Control merges the ConfigMap into the node's strategy, and writes to the NodeMetric how the
 *      agent is to measure the node and protect its owners.
 *   2. The agent measures the node and its pods, and reports in the NodeMetric's status.
 *   3. Control works out what is idle, and publishes that on the Node as extended resources such
 *      as kubernetes.io/batch-cpu. kube-scheduler places borrowers against those.
 *   4. Kubelet sets no limits for extended resources, so the agent writes the borrowers' cgroup
 *      limits. When the owners need more, it suppresses the borrowers' CPU or evicts them.
 *
 * If the agent stops or cannot set limits, control takes the resources off the Node again.
 *
 * Control also publishes each NUMA zone's batch resources, and the node's ratios of CPU
 * normalization and amplification (model/ratios.h), which docs/node-resources.md describes.
 *
 * Besides, the webhook applies ClusterColocationProfiles to new pods and turns Koordinator's GPU
 * resources into shares, and the node's cards are listed in Koordinator's Device.
 *
 *   model/       the stored forms: config, QoS labels, Node, NodeMetric, Device, past usage
 *   plan/        the decisions, with no I/O: amounts to publish, limits, victims, edits of pods
 *   controller/  the part in `kerf control`: steps 1 and 3, and admission
 *   agent/       the part in `kerf agent`: steps 2 and 4
 */
#include "features/colocation/agent/agent.h"
#include "features/colocation/controller/controller.h"
#include "features/colocation/model/topology.h"

static void read_pod(struct pod *pod, const json_t *object, const struct settings *settings)
{
    colocation_ledger_hooks.read_pod(pod, object, settings);
    pod_zones_read(pod, object);
}

static const struct ledger_hooks ledger_hooks = {
    .pod_annotations = (const char *const[]){"koordinator.sh/*", POD_RESOURCE_STATUS, NULL},
    .read_pod = read_pod,
};

const struct module colocation_module = {
    .name = "colocation",
    .feature = "lending",
    .ledger = &ledger_hooks,
    .control_flags = colocation_control_flags,
    .control = &colocation_control,
    .agent_flags = colocation_agent_flags,
    .agent = &colocation_agent,
};
