# Fits on no T4, since their compute is booked. The label lets it borrow one that is idle.
apiVersion: v1
kind: Pod
metadata:
  name: borrower
  labels:
    koordinator.sh/qosClass: BE
  annotations:
    nvidia.com/use-gputype: T4
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "2000", --busy, "3600"]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 4000
