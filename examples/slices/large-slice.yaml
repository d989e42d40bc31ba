# No such slice exists yet, so kerf cuts one from the idle ones.
# It needs a node labelled nos.nebuly.com/gpu-partitioning=mig.
apiVersion: v1
kind: Pod
metadata:
  name: large-slice
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "19000", --hold]
      resources:
        limits:
          nvidia.com/mig-3g.20gb: 1
