# One of the seven slices that a new A100 is cut into.
# It needs a node labelled nos.nebuly.com/gpu-partitioning=mig.
apiVersion: v1
kind: Pod
metadata:
  name: small-slice
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--loop]
      resources:
        limits:
          nvidia.com/mig-1g.5gb: 1
