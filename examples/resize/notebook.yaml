# Asks for 4000 MiB, and then tries to allocate 6000 until it gets them.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--insist, "6000", --hold]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 4000
