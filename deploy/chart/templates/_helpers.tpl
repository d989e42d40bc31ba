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
{{- $section := "nvidia" }}
{{- range $key, $_ := .Values.settings }}
{{- if eq (lower $key) "nvidia" }}{{ $section = $key }}{{ end }}
{{- end }}
{{- $all := mergeOverwrite (dict $section (dict)) (deepCopy .Values.settings) }}
{{- if and .Values.runtimeClassName (not (include "kerf.setting" (list . "runtimeClassName"))) }}
{{- /* HAMi's file has the key, with no value. */}}
{{- $keys := dict "runtimeClassName" .Values.runtimeClassName }}
{{- range $key, $value := get $all $section | default dict }}
{{- if ne (lower $key) "runtimeclassname" }}{{ $_ := set $keys $key $value }}{{ end }}
{{- end }}
{{- $_ := set $all $section $keys }}
{{- end }}
{{- toYaml $all }}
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

{{/* Takes (list $ KEY), and gives that setting. Like kerf itself, it matches keys in any case. */}}
{{- define "kerf.setting" -}}
{{- range $section, $keys := (first .).Values.settings }}
{{- if eq (lower $section) "nvidia" }}
{{- range $key, $value := $keys }}
{{- if and (eq (lower $key) (lower (last $))) (not (kindIs "invalid" $value)) }}
{{- toString $value | trim }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* A CEL expression: does the pod ask for anything that kerf must see to? */}}
{{- define "kerf.asksForGPU" -}}
{{- $names := list }}
{{- range $key, $usual := dict "Count" "gpu" "Memory" "gpumem" "MemoryPercentage" "gpumem-percentage" "Core" "gpucores" "Priority" "priority" }}
{{- $given := include "kerf.setting" (list $ (print "resource" $key "Name")) }}
{{- $names = append $names ($given | default (print "nvidia.com/" $usual)) }}
{{- end -}}
(object.spec.?schedulerName.orValue("") in ["hami-scheduler", "nos-scheduler"] ||
  (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
  {{ toJson $names }}.exists(name,
    name in c.?resources.?limits.orValue({}) || name in c.?resources.?requests.orValue({})))
{{- range include "kerf.features" (list . "pods") | fromYamlArray }} ||
  {{ . }}
{{- end }})
{{- end }}

{{/* Takes a regular expression, and gives CEL: does a container's limit name such a resource? */}}
{{- define "kerf.limitsMatch" -}}
(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c, c.?resources.?limits.orValue({}).exists(name, name.matches('{{ . }}')))
{{- end }}

{{/*
Takes (list $ SLOT), and gives the list items that the enabled features have for that slot. Each
feature answers in the template "kerf.NAME" of its own file. The slots are COMPONENT.ClusterRole,
.Role, .args, .env, .volumes and .mounts; mutating and validating, for webhooks; and pods, for CEL
expressions that send a new pod to the webhook that must not be missed.
*/}}
{{- define "kerf.features" -}}
{{- range $name := list "slices" "lending" "fabric" "intel" }}
{{- if (index (first $).Values $name).enabled }}
{{- with include (print "kerf." $name) $ | trim }}
{{ . }}
{{- end }}
{{- else if hasSuffix ".args" (last $) }}
- --without={{ $name }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Takes (list $ CRD), and renders that CustomResourceDefinition unless something else has installed
one of its name. It is kept on uninstall, since its objects would go with it.
*/}}
{{- define "kerf.crd" -}}
{{- $crd := last . }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $release := (first .).Release }}
{{- $owner := list (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found)
  (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $found) }}
{{- if or (not $found) (deepEqual $owner (list $release.Name $release.Namespace)) }}
---
{{ dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) | merge $crd | toYaml }}
{{- end }}
{{- end }}
