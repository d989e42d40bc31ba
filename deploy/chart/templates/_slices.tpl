{{- define "kerf.slices" }}
{{- if eq (last .) "pods" }}
- {{ include "kerf.limitsMatch" "^nvidia[.]com/(mig-.+|gpu-[0-9]+gb)$" | quote }}
{{- end }}
{{- end }}
