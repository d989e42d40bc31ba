# Written as for Intel's operator. With no `image`, kerf runs its own plugins.
apiVersion: deviceplugin.intel.com/v1
kind: GpuDevicePlugin
metadata:
  name: example
spec:
  sharedDevNum: 2
  nodeSelector:
    kubernetes.io/hostname: node1
---
apiVersion: deviceplugin.intel.com/v1
kind: QatDevicePlugin
metadata:
  name: example
spec:
  kernelVfDrivers: [4xxxvf]
  nodeSelector:
    kubernetes.io/hostname: node1
---
apiVersion: deviceplugin.intel.com/v1
kind: SgxDevicePlugin
metadata:
  name: example
spec:
  enclaveLimit: 110
  nodeSelector:
    kubernetes.io/hostname: node1
