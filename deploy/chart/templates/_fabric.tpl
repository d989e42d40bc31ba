{{- define "kerf.fabric" }}
{{- end }}
