# Half of an A100's memory and compute. With binpack, pods fill one card before the next.
apiVersion: v1
kind: Pod
metadata:
  name: half-card
  annotations:
    nvidia.com/use-gputype: A100
    hami.io/gpu-scheduler-policy: binpack
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "16000", --hold]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem-percentage: 50
          nvidia.com/gpucores: 50
