{{- /* A role cannot limit `create` by name, and a default class would change every new pod. */}}
{{- if include "kerf.createsPriorityClasses" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kerf-priority-classes
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "kerf.matchDefaults" . | nindent 4 }}
    resourceRules:
      - apiGroups: [scheduling.k8s.io]
        apiVersions: [v1]
        resources: [priorityclasses]
        operations: [CREATE]
        scope: "*"
  matchConditions:
    - name: by-control
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:kerf-control'
  validations:
    - expression: >-
        !object.?globalDefault.orValue(false) && object.?value.orValue(0) ==
        {'koord-prod': 9000, 'koord-mid': 7000, 'koord-batch': 5000, 'koord-free': 3000}[?object.metadata.name].orValue(-1) &&
        object.value > 0
      message: kerf may create only Koordinator's four PriorityClasses
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kerf-priority-classes
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  policyName: kerf-priority-classes
  validationActions: [Deny]
{{- end }}
