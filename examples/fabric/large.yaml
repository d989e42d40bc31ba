# Needs more memory than any card of the cluster has.
apiVersion: v1
kind: Pod
metadata:
  name: large
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      command: [gpu-probe, --alloc, "60000", --hold]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 64000
