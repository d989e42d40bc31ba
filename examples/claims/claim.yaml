# A share of a T4 by a ResourceClaim. Each pod that names the template gets a claim of its own.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: part-of-t4
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: >-
                    device.attributes['gpu.nvidia.com'].productName.matches('T4') &&
                    device.attributes['gpu.nvidia.com'].index == 0
            capacity:
              requests: {memory: 6000Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: by-claim
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: part-of-t4}
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      args: [--alloc, "7000", --alloc, "5000", --hold]
      resources:
        claims: [{name: gpu}]
