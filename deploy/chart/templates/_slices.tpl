{{- define "kerf.slices" }}
{{- end }}
