{{- if include "kerf.isOn" (list . "usage") }}
# Control deletes the reports of nodes that are gone. A Role cannot name them, and in kube-system
# the right alone would reach Kubernetes' own Leases.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kerf-usage
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "kerf.matchDefaults" . | nindent 4 }}
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        operations: [DELETE]
        scope: "*"
  matchConditions:
    - name: by-control
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:kerf-control'
  validations:
    - expression: oldObject.metadata.name.startsWith('kerf-usage-')
      message: kerf's control may delete only the Leases kerf-usage-*
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kerf-usage
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  policyName: kerf-usage
  validationActions: [Deny]
{{- end }}
