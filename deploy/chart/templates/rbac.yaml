{{- /* Takes (list $ COMPONENT ROLE_KIND BINDING_NAME ROLE_NAME). */}}
{{- define "kerf.binding" }}
{{- $ := first . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 2 }}Binding
metadata:
  name: {{ index . 3 }}
  {{- if eq (index . 2) "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "kerf.labels" (slice . 0 2) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 2 }}, name: {{ index . 4 | quote }}}
subjects:
  - {kind: ServiceAccount, name: kerf-{{ index . 1 }}, namespace: {{ $.Release.Namespace }}}
{{- end }}

{{- range $component := list "control" "agent" }}
{{- $name := print "kerf-" $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "kerf.labels" (list $ $component) | nindent 4 }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "kerf.labels" (list $ $component) | nindent 4 }}
rules:
  {{- include (print "kerf.rules." $component "." $kind) $ | trim | nindent 2 }}
  {{- include "kerf.features" (list $ (print $component "." $kind)) | nindent 2 }}
{{- include "kerf.binding" (list $ $component $kind $name $name) }}
{{- end }}
{{- end }}

{{- /* The kube-scheduler beside control gets the roles that Kubernetes keeps for a scheduler. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
{{- include "kerf.binding" (list $ "control" "ClusterRole" (print "kerf-" .) (print "system:" .)) }}
{{- end }}
