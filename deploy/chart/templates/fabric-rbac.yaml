{{- /* A pod cannot mount another namespace's Secret, so control may read this one alone. */}}
{{- if and (include "kerf.isOn" (list . "fabric")) (include "kerf.usesFTI" .) (not .Values.fabric.secret) }}
{{- $secret := dig "fti" "secret" "" .Values.fabric | default "composable-resource-operator-system/credentials" | splitList "/" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kerf-fabric-secret
  namespace: {{ first $secret | quote }}
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ last $secret | quote }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kerf-fabric-secret
  namespace: {{ first $secret | quote }}
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kerf-fabric-secret}
subjects:
  - {kind: ServiceAccount, name: kerf-control, namespace: {{ .Release.Namespace }}}
{{- end }}
