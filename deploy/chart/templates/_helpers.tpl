{{/* Most helpers take (list $ COMPONENT). Names are fixed, since a cluster has one kerf. */}}

{{- define "kerf.selector" -}}
app.kubernetes.io/name: kerf
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kerf.labels" -}}
{{ include "kerf.selector" . }}
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The settings file: the `settings` value, with runtimeClassName folded in. */}}
{{- define "kerf.settings" -}}
{{- $base := dict "nvidia" (dict) }}
{{- with .Values.runtimeClassName }}
{{- $_ := set $base.nvidia "runtimeClassName" . }}
{{- end }}
{{- mergeOverwrite $base (deepCopy .Values.settings) | toYaml }}
{{- end }}

{{- define "kerf.podMetadata" -}}
labels:
  {{- include "kerf.labels" . | nindent 2 }}
annotations:
  checksum/settings: {{ include "kerf.settings" (first .) | sha256sum }}
  {{- with (index (first .).Values (last .)).podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Ends inside `volumes`, so that the caller can add its own. */}}
{{- define "kerf.podSpec" -}}
{{- $values := index (first .).Values (last .) -}}
serviceAccountName: kerf-{{ last . }}
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
priorityClassName: {{ quote $values.priorityClassName }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
affinity: {{ toJson $values.affinity }}
volumes:
  - name: settings
    configMap: {name: kerf-settings}
  {{- range $values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* What every container of kerf's image has. Ends inside `volumeMounts`. */}}
{{- define "kerf.container" -}}
{{- $ := first . }}
{{- $values := index $.Values (last .) -}}
image: {{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson $values.resources }}
volumeMounts:
  - {name: settings, mountPath: /etc/kerf, readOnly: true}
  {{- range $values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "kerf.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{- define "kerf.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A CEL expression: does any container of the pod name one of kerf's resources? */}}
{{- define "kerf.asksForGPU" -}}
{{- $nvidia := .Values.settings.nvidia | default dict }}
{{- $names := list
  ($nvidia.resourceCountName | default "nvidia.com/gpu")
  ($nvidia.resourceMemoryName | default "nvidia.com/gpumem")
  ($nvidia.resourceMemoryPercentageName | default "nvidia.com/gpumem-percentage")
  ($nvidia.resourceCoreName | default "nvidia.com/gpucores")
  ($nvidia.resourcePriorityName | default "nvidia.com/priority") -}}
(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
  {{ toJson $names }}.exists(name,
    name in c.?resources.?limits.orValue({}) || name in c.?resources.?requests.orValue({})))
{{- end }}
