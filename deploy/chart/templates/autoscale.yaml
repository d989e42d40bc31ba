{{- if include "kerf.asksForNodes" . }}
{{- $groups := .Values.autoscale.nodeGroups | default list }}
{{- $names := list }}
{{- range $groups }}
{{- if has .name $names }}
{{- fail (printf "autoscale.nodeGroups: %s is named twice" .name) }}
{{- end }}
{{- $names = append $names .name }}
{{- end }}
{{- $image := print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) }}
# It owns the stand-in pods, so they go when the feature is switched off.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kerf-autoscale
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
data:
  config.json: {{ dict "afterSeconds" (dig "afterSeconds" 10 .Values.autoscale) "image" $image "nodeGroups" $groups | toJson | quote }}
{{- end }}
