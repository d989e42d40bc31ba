# Two workers that are bound together or not at all.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: train, namespace: vision}
spec:
  minMember: 2
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: vision}
spec:
  completions: 2
  parallelism: 2
  completionMode: Indexed
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: kerf.local/gpu-probe:dev
          args: [--hold]
          resources:
            limits:
              nvidia.com/gpu: 1
