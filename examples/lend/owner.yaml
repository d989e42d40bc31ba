# Books all the compute and half the memory of two T4 cards, and sits idle, as a notebook does.
apiVersion: v1
kind: Pod
metadata:
  name: owner
  annotations:
    nvidia.com/use-gputype: T4
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "4000", --hold]
      resources:
        limits:
          nvidia.com/gpu: 2
          nvidia.com/gpumem-percentage: 50
          nvidia.com/gpucores: 100
