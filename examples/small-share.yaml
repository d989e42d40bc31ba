# 8000 MiB and a quarter of the compute of an A100.
apiVersion: v1
kind: Pod
metadata:
  name: small-share
  annotations:
    nvidia.com/use-gputype: A100
    hami.io/gpu-scheduler-policy: binpack
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "6000", --hold]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 8000
          nvidia.com/gpucores: 25
