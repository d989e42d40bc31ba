/* The names under which things are stored in Kubernetes. Users' manifests rely on them. */
#pragma once

#define NODE_CARDS "hami.io/node-nvidia-register"
#define NODE_LINKS "hami.io/node-nvidia-score"
#define NODE_LOCK "hami.io/mutex.lock"
#define NODE_CORDON "hami.io/device-cordon"
#define NODE_AGENT "kerf.io/agent"
#define NODE_OUTSIDE "kerf.io/outside-memory"
#define NODE_IDLE "kerf.io/idle-cards"
#define NODE_INTEL "kerf.io/intel-cards"
#define NODE_RELEASE "kerf.io/release-cards"
#define NODE_DRIVER_UPGRADE "kerf.io/driver-upgrade"               /* a label */
#define NODE_OPERATOR_PLUGIN "nvidia.com/gpu.deploy.device-plugin" /* a label */

#define NODE_PARTITIONING "nos.nebuly.com/gpu-partitioning" /* a label */
#define NODE_SLICES "kerf.io/slices"
#define NODE_PLAN_SLICES "kerf.io/spec-slices"
#define NODE_PLAN "nos.nebuly.com/spec-partitioning-plan"
#define NODE_PLAN_APPLIED "nos.nebuly.com/status-partitioning-plan"
#define NODE_PLAN_COUNTS "nos.nebuly.com/spec-gpu-" /* and INDEX-PROFILE */
#define NODE_PLAN_FAILED "kerf.io/failed-plan"

#define POD_BOOKING "hami.io/vgpu-devices-allocated"
#define POD_BOOKING_NODE "hami.io/vgpu-node"
#define POD_BOOKING_TIME "hami.io/vgpu-time"
#define POD_BOOKING_REST "hami.io/vgpu-devices-to-allocate"
#define POD_BIND_PHASE "hami.io/bind-phase"
#define POD_BIND_TIME "hami.io/bind-time"
#define POD_UNITS "kerf.io/devices-allocated"
#define POD_INTEL_CARDS "gas-container-cards"
#define POD_INTEL_TIME "gas-ts"
#define POD_MODE "nvidia.com/vgpu-mode"
#define POD_LOAN "kerf.io/loan"
#define POD_TYPES "nvidia.com/use-gputype"
#define POD_RETRY "kerf.io/retry"

#define SCHEDULER_LEASE "kerf-scheduler"
#define AGENT_LEASE_PREFIX "kerf-agent-"

#define MODE_SHARED "hami-core"

#define NVIDIA_PREFIX "nvidia.com/"
#define MIG_PREFIX NVIDIA_PREFIX "mig-"
#define MPS_PREFIX NVIDIA_PREFIX "gpu-"
#define INTEL_CARDS "gpu.intel.com/i915"
#define INTEL_CORES "gpu.intel.com/millicores"
#define INTEL_MEMORY "gpu.intel.com/memory.max"

/* A field selector for the pods that can hold anything. */
#define LIVE_PODS "status.phase!=Succeeded,status.phase!=Failed"
