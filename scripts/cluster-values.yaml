# The chart's values on the throwaway cluster: local images, and the simulated driver.
image:
  repository: kerf.local/kerf
  tag: dev
  pullPolicy: Never
kubeScheduler:
  image: kerf.local/kube-scheduler:dev
driverRoot: /run/nvidia/driver
cdi:
  staticDir: /run/cdi-static
lending:
  idleSeconds: 3
