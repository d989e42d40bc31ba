# Four cards for three teams. `min` is guaranteed; up to `max` may be borrowed while it is idle.
apiVersion: nos.nebuly.com/v1alpha1
kind: ElasticQuota
metadata: {name: vision, namespace: vision}
spec:
  min: {nvidia.com/gpu: 2}
---
apiVersion: nos.nebuly.com/v1alpha1
kind: ElasticQuota
metadata: {name: speech, namespace: speech}
spec:
  min: {nvidia.com/gpu: 1}
  max: {nvidia.com/gpu: 2}
---
apiVersion: nos.nebuly.com/v1alpha1
kind: ElasticQuota
metadata: {name: research, namespace: research}
spec:
  min: {nvidia.com/gpu: 1}
