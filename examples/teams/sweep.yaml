# Four whole cards, of which research is guaranteed one. The Deployment replaces a pod that is evicted.
apiVersion: apps/v1
kind: Deployment
metadata: {name: sweep, namespace: research}
spec:
  replicas: 4
  selector:
    matchLabels: {app: sweep}
  template:
    metadata:
      labels: {app: sweep}
    spec:
      containers:
        - name: main
          image: kerf.local/gpu-probe:dev
          args: [--hold]
          resources:
            limits:
              nvidia.com/gpu: 1
