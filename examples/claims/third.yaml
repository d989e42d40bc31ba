# A second claim for that card, which has no room for it until one of the other two pods ends.
apiVersion: v1
kind: Pod
metadata:
  name: third
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: part-of-t4}
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "5000", --hold]
      resources:
        claims: [{name: gpu}]
