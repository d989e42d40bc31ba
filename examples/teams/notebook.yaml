# One card, which is within the guarantee of speech.
apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: speech}
spec:
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--hold]
      resources:
        limits:
          nvidia.com/gpu: 1
