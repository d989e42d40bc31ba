image:
  # Build it with `make image`, and push it where your nodes can pull it.
  repository: kerf.local/kerf
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# kerf's settings, under the keys `nvidia` and `nodeconfig`. A change restarts kerf's pods.
settings: {}
# debug, info, warn or error.
logLevel: info

# Where the node has NVIDIA's driver. With the GPU Operator's driver: /run/nvidia/driver.
driverRoot: /
# The RuntimeClass of NVIDIA's runtime, if it is not the default. For the agent and for GPU pods.
runtimeClassName: ""
kubeletDir: /var/lib/kubelet
# Holds the limiter and each container's accounting file.
stateDir: /var/lib/kerf
# For the CDI device list strategies.
cdi:
  dir: /var/run/cdi
  staticDir: /etc/cdi

# MIG and MPS slices, on nodes labelled nos.nebuly.com/gpu-partitioning.
slices:
  enabled: true
  # The nodes' folder for the MPS daemons' pipes.
  mpsDir: /run/kerf/mps

# Idle processors, memory and GPU time for best-effort pods.
lending:
  enabled: true
  # A card is lent once its owners have been idle for this long.
  idleSeconds: 30
  # The ConfigMap with colocation-config and resource-threshold-config.
  configNamespace: koordinator-system
  configName: slo-controller-config
  # Who measures nodes and limits batch pods: kerf, koordlet, or auto (koordlet where one runs).
  nodeAgent: auto
  # Which pods that name koord-scheduler kerf places: gpu, all, none, or auto (all unless it is installed).
  koordSchedulerPods: auto
  # Create koord-prod, koord-mid, koord-batch and koord-free where they are absent.
  priorityClasses: true
  # Policies of eviction that never act, whatever the ConfigMap says, such as [MemoryEvict].
  evictionsOff: []

# Teams' guarantees and ceilings, from ElasticQuota objects.
budgets:
  enabled: true

# Pods that are bound all together or not at all.
gangs:
  enabled: true

# Daily totals of what was booked and used, for `kerf usage`.
usage:
  enabled: true

# Resizes running shares, and reclaims idle ones in the namespaces that opt in.
resize:
  enabled: true

# Control answers `kerf why`, `status` and `usage` for users who have rights in one namespace only.
queries:
  enabled: true

# Serves ResourceClaims as the driver gpu.nvidia.com, in place of NVIDIA's or HAMi's DRA driver.
# It needs Kubernetes 1.34, and a container runtime with CDI.
dra:
  enabled: false

# Moves pods that have the annotation kerf.io/movable, to let a waiting pod in.
defrag:
  # Whether control does so by itself. `kerf defrag --apply` works either way.
  automatic: false
  # It moves pods for one that has waited this long,
  afterSeconds: 120
  # up to this many for one pod,
  maxMoves: 8
  # and up to this many in any hour.
  movesPerHour: 20

# Cards from a fabric. Nothing is contacted until `provider` is set.
fabric:
  enabled: true
  # The CRDs to install where there are none: 1 (namespaced) or 2 (with ComposableResource).
  # Requests with spec.resource, as the operator's samples are today, need 2.
  generation: 1
  # redfish, sunfish, fti_cdi or nec.
  provider: ""
  # https://HOST[:PORT] for Redfish and FTI; HOST:PORT for Sunfish; HOST for NEC.
  endpoint: ""
  # A Secret with username, password and, for a private authority, ca.crt. FTI's also has
  # client_id, client_secret and realm.
  secret: ""
  fti:
    # CM or FM.
    api: ""
    tenant: ""
    # CM needs it. Without it, FM finds a machine by its Node's providerID.
    cluster: ""
    # NAMESPACE/NAME, in place of `secret`. With neither, the operator's Secret is read.
    secret: ""
  nec:
    layoutApplyPort: 0
    configurationManagerPort: 0
  # What serves the cards of nodes without kerf's agent: DEVICE_PLUGIN (the default) or DRA.
  resourceType: ""
  # The deadline of each wait.
  timeoutSeconds: 300
  pool:
    # Cards that kerf may attach for waiting pods: [{model: A100-40GB, memory: 40960, max: 4}]
    cards: []
    idleSeconds: 600
    # KEY=VALUE: only nodes with this label get them.
    nodeLabel: ""

# Asks a node autoscaler for nodes, for pods that nothing else can serve.
autoscale:
  enabled: false
  # A pod must be this old.
  afterSeconds: 10
  # The nodes that the autoscaler can add, the most preferred first. Each may have labels and taints.
  # [{name: t4, nodeSelector: {pool: t4}, maxNodes: 8, cards: 1, model: Tesla T4, cardMemory: 14900,
  #   cpu: 3500m, memory: 14Gi}]
  nodeGroups: []

# Intel's eight device kinds.
intel:
  enabled: true
  # Where the plugins run, and their provisioning ConfigMaps are. Default: kerf's namespace.
  namespace: ""

webhook:
  # Pods here that ask for no GPU are never sent to the webhook. kerf's own namespace is added.
  exemptNamespaces: [kube-system, gpu-operator, nvidia-gpu-operator]
  # In seconds; 0 is kerf's default. The certificate is renewed after two thirds of it.
  certificateLifetime: 0
  # The port of the control pods that the API server calls.
  port: 9443
  # For the two webhook configurations.
  annotations: {}

crds:
  # Control's pod creates each CRD that the cluster lacks. With false, it has no right to.
  install: true

# Names no user for kerf's unprivileged pods, and lets the agent use the SCC "privileged".
openshift: false
# The ResourceQuota that GKE wants for critical pods. Always on if the cluster's version has "-gke".
criticalPodsQuota: false

# Refuses any pod that is created with a booking, any edit of one, and any edit of a bound pod's gang.
protectBookings:
  enabled: true
  # Users who may write bookings, such as HAMi's scheduler while both run.
  exemptUsers: []

# Lets an agent change no node but its own.
confineAgents: true

monitoring:
  # A PodMonitor and alert rules, with these labels for Prometheus to select them by.
  prometheusOperator: false
  labels: {}
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: true

kubeScheduler:
  # Default: registry.k8s.io/kube-scheduler at the cluster's version.
  image: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}

control:
  replicas: 1
  # For a cluster whose API server cannot reach the pods' network.
  hostNetwork: false
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

agent:
  # A file on the node with the authority that signed kubelet's certificate, if that is neither the
  # cluster's nor kubelet's own.
  kubeletCA: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  priorityClassName: system-node-critical
  # On a node with no driver the agent waits. Add your GPU nodes' label to keep it off the others.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  affinity: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
