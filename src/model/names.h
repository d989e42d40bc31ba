/* The names under which things are stored in Kubernetes. Users' manifests rely on them. */
#pragma once

#define NODE_CARDS "hami.io/node-nvidia-register"
#define NODE_LINKS "hami.io/node-nvidia-score"
#define NODE_CORDON "hami.io/device-cordon"
#define NODE_AGENT "kerf.io/agent"
#define NODE_OUTSIDE "kerf.io/outside-memory"

#define POD_BOOKING "hami.io/vgpu-devices-allocated"
#define POD_BOOKING_NODE "hami.io/vgpu-node"
#define POD_BOOKING_TIME "hami.io/vgpu-time"
#define POD_BOOKING_REST "hami.io/vgpu-devices-to-allocate"
#define POD_TYPES "nvidia.com/use-gputype"
#define POD_RETRY "kerf.io/retry"

#define SCHEDULER_LEASE "kerf-scheduler"
#define AGENT_LEASE_PREFIX "kerf-agent-"

#define MODE_SHARED "hami-core"

/* A field selector for the pods that can hold anything. */
#define LIVE_PODS "status.phase!=Succeeded,status.phase!=Failed"
