{{/* Not empty if kerf asks a node autoscaler for nodes. It is off by default. */}}
{{- define "kerf.asksForNodes" -}}
{{- if dig "enabled" false (.Values.autoscale | default dict) }}true{{ end }}
{{- end }}

{{- define "kerf.autoscale" }}
{{- if eq (last .) "control.Role" }}
- {apiGroups: [""], resources: [pods], verbs: [create, delete]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kerf-autoscale], verbs: [list, watch]}
{{- end }}
{{- end }}
