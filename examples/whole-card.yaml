# A count with no memory is a whole card, shared with nobody.
apiVersion: v1
kind: Pod
metadata:
  name: whole-card
  annotations:
    nvidia.com/use-gputype: T4
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--hold]
      resources:
        limits:
          nvidia.com/gpu: 1
