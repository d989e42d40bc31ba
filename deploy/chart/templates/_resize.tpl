{{/* Takes (list $ SLOT): see "kerf.features". A namespace's annotations say what may be reclaimed. */}}
{{- define "kerf.resize" }}
{{- if eq (last .) "control.ClusterRole" }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- end }}
{{- end }}
