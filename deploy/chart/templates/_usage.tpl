{{/* Takes (list $ SLOT): see "kerf.features". The agent's right to write Leases is enough for it. */}}
{{- define "kerf.usage" }}
{{- if eq (last .) "control.Role" }}
- {apiGroups: [""], resources: [configmaps], verbs: [list]}
{{- /* A server-side apply names what it creates, so `create` can be limited to the 400 days. */}}
{{- $days := list }}
{{- range until 400 }}
{{- $days = append $days (printf "kerf-usage-%03d" .) }}
{{- end }}
- {apiGroups: [""], resources: [configmaps], verbs: [create, patch], resourceNames: {{ toJson $days }}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}
{{- end }}
{{- end }}
