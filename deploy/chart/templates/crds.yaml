{{- $crds := include "kerf.crds" . | fromJson }}
{{- if $crds }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: kerf-crds
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
data:
  {{- range $name, $crd := $crds }}
  {{ $name }}.json: |
    {{ toJson $crd }}
  {{- end }}
{{- end }}
{{- if include "kerf.installsCRDs" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kerf-crd-names
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "kerf.matchDefaults" . | nindent 4 }}
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        operations: [CREATE]
        scope: "*"
  matchConditions:
    - name: by-control
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:kerf-control'
  validations:
    - expression: {{ print "object.metadata.name in " (keys $crds (include "kerf.crdFeatures" . | fromJson) | uniq | sortAlpha | toJson) | quote }}
      message: kerf may create only the CRDs of its own features
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kerf-crd-names
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  policyName: kerf-crd-names
  validationActions: [Deny]
{{- end }}
