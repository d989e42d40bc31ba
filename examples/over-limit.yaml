# Asks for 3000 MiB, then allocates 2000 MiB twice. The card has room; the second is refused.
apiVersion: v1
kind: Pod
metadata:
  name: over-limit
  annotations:
    nvidia.com/use-gputype: A100
    hami.io/gpu-scheduler-policy: binpack
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "2000", --alloc, "2000", --hold]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 3000
