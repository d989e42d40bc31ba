{{- define "kerf.monitoringMetadata" -}}
name: kerf
namespace: {{ .Release.Namespace }}
labels:
  {{- include "kerf.labels" (list . "monitoring") | fromYaml | merge (dict) .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.prometheusOperator }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "kerf.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kerf}
  podMetricsEndpoints:
    # The labels namespace, pod and container are the workload's, and must not be replaced.
    - port: metrics
      honorLabels: true
      # Only the leading replica reports cards and bookings, since HAMi's dashboards add them up.
      params: {once: ["true"]}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kerf.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kerf-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kerf.labels" (list . "monitoring") | nindent 4 }}
    grafana_dashboard: "1"
data:
  kerf.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
