# Chart values: a Redfish fabric, from which kerf may take two H100 cards for pods that wait.
fabric:
  provider: redfish
  endpoint: https://192.0.2.1:5060
  secret: fabric
  pool:
    cards:
      - {model: H100-80GB, memory: 81559, max: 2}
    idleSeconds: 3
