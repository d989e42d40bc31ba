{{- define "kerf.dra.agent" }}
{{- end }}
