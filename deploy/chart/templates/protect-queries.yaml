{{- if include "kerf.isOn" (list . "queries") }}
# Nobody may update a Query, so a finalizer would keep it, and its namespace, for ever.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kerf-queries
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "kerf.matchDefaults" . | nindent 4 }}
    resourceRules:
      - apiGroups: [kerf.io]
        apiVersions: ["*"]
        resources: [queries]
        operations: [CREATE]
        scope: "*"
  validations:
    - expression: "!has(object.metadata.finalizers)"
      message: a Query can have no finalizers
      reason: Invalid
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kerf-queries
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  policyName: kerf-queries
  validationActions: [Deny]
{{- end }}
