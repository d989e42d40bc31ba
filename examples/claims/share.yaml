# The same by the device plugin's resources. With binpack it goes to the card that the claim is on.
apiVersion: v1
kind: Pod
metadata:
  name: by-limits
  annotations:
    nvidia.com/use-gputype: T4
    hami.io/gpu-scheduler-policy: binpack
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "7000", --alloc, "5000", --hold]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 6000
