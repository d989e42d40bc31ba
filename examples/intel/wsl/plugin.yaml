# The GPU plugin for nodes under Windows' subsystem for Linux, where the CRDs are Intel's.
# With kerf's CRDs, a GpuDevicePlugin with `wsl: true` does the same.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kerf-wsl-plugin
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: kerf-wsl-plugin}
  template:
    metadata:
      labels: {app: kerf-wsl-plugin}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: plugin
          image: kerf.local/kerf:dev
          args: [plugin, gpu, -wsl, --host-root=/host]
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: dev, mountPath: /host/dev, readOnly: true}
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
      volumes:
        - {name: dev, hostPath: {path: /dev}}
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
