{{- define "kerf.intel" }}
{{- end }}
