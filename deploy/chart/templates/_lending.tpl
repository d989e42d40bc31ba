{{- define "kerf.lending" }}
{{- end }}
