# Two jobs of three cards. Placed pod by pod on four cards, each could get two and wait for ever.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: red, namespace: vision}
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata: {name: red, namespace: vision}
spec:
  completions: 3
  parallelism: 3
  completionMode: Indexed
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: red}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: kerf.local/gpu-probe:dev
          args: [--hold]
          resources:
            limits:
              nvidia.com/gpu: 1
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: blue, namespace: vision}
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata: {name: blue, namespace: vision}
spec:
  completions: 3
  parallelism: 3
  completionMode: Indexed
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: blue}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: kerf.local/gpu-probe:dev
          args: [--hold]
          resources:
            limits:
              nvidia.com/gpu: 1
