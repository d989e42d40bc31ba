apiVersion: v1
kind: ConfigMap
metadata:
  name: kerf-settings
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kerf.labels" (list . "settings") | nindent 4 }}
data:
  settings.yaml: |
    {{- include "kerf.settings" . | nindent 4 }}
