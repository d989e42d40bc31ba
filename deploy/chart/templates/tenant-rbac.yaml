{{- /* Kubernetes adds these to its roles of the same name. `edit` has `view`, and `admin` has both. */}}
{{- range $role := list "view" "edit" }}
{{- with include "kerf.features" (list $ $role) | trim }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kerf-tenant-{{ $role }}
  labels:
    {{- include "kerf.labels" (list $ "control") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  {{- . | nindent 2 }}
{{- end }}
{{- end }}
