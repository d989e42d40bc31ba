# Asks for a card, a QuickAssist function and enclave memory. kerf adds the enclave device.
apiVersion: v1
kind: Pod
metadata:
  name: intel-devices
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: kerf.local/gpu-probe:dev
      command: [sh, -c, 'ls -l /dev/dri/* /dev/vfio/* /dev/sgx*; echo "QAT0=$QAT0"']
      resources:
        limits:
          gpu.intel.com/i915: 1
          qat.intel.com/cy: 1
          sgx.intel.com/epc: 1Mi
