# Two cards for node2, whether or not a pod needs them.
apiVersion: cro.hpsys.ibm.ie.com/v1alpha1
kind: ComposabilityRequest
metadata:
  name: two-h100
spec:
  targetNode: node2
  resources:
    scalar_resources:
      gpu: {model: H100-80GB, size: 2}
