{{- if and .Values.protectBookings.enabled (include "kerf.isOn" (list . "gangs")) }}
{{- $marks := include "kerf.gangs.marks" . | fromYaml }}
{{- $keys := dict
  "labels" (append $marks.labels "pod-group.scheduling.sigs.k8s.io/min-available")
  "annotations" (concat $marks.annotations (list "gang.scheduling.koordinator.sh/min-available" "gang.scheduling.koordinator.sh/match-policy")) }}
# A gang is evicted as one, so a pod that could join a gang later could make itself dear to evict.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kerf-gangs
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "kerf.matchDefaults" . | nindent 4 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status]
        operations: [UPDATE]
        scope: "*"
  matchConditions:
    - name: is-bound
      expression: oldObject.spec.?nodeName.orValue('') != ''
    {{- with .Values.protectBookings.exemptUsers }}
    - name: not-exempt
      expression: {{ printf "!(request.userInfo.username in %s)" (toJson .) | quote }}
    {{- end }}
  validations:
    {{- range $field, $names := $keys }}
    {{- range $names }}
    - expression: object.metadata.?{{ $field }}[?'{{ . }}'] == oldObject.metadata.?{{ $field }}[?'{{ . }}']
      message: the {{ trimSuffix "s" $field }} {{ . }} describes the pod's gang, which cannot change once the pod is bound
      reason: Forbidden
    {{- end }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kerf-gangs
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  policyName: kerf-gangs
  validationActions: [Deny]
{{- end }}
