{{- if .Values.protectBookings.enabled }}
# A booking reaches a pod with its Binding, which this policy does not match. Control alone may add
# one later, to a pod that another scheduler has placed, and change one as a step of a resize.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kerf-bookings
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
        operations: [CREATE, UPDATE]
        scope: "*"
  {{- with .Values.protectBookings.exemptUsers }}
  matchConditions:
    - name: not-exempt
      expression: {{ printf "!(request.userInfo.username in %s)" (toJson .) | quote }}
  {{- end }}
  variables:
    - name: byControl
      expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:kerf-control' &&
        oldObject != null
    - name: booksLate
      expression: >-
        variables.byControl && !oldObject.metadata.?annotations[?'hami.io/vgpu-devices-allocated'].hasValue()
    - name: resizes
      expression: >-
        variables.byControl &&
        object.metadata.?annotations[?'kerf.io/resizing'] != oldObject.metadata.?annotations[?'kerf.io/resizing']
  validations:
    {{- range include "kerf.bookingKeys" . | fromJsonArray }}
    - expression: >-
        object.metadata.?annotations[?'{{ . }}'] ==
        (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?'{{ . }}'])
        {{- if hasPrefix "hami.io/" . }} ||
        variables.booksLate
        {{- end }}
        {{- if eq . "hami.io/vgpu-devices-allocated" }} ||
        variables.resizes
        {{- end }}
      message: the annotation {{ . }} is written by kerf, and cannot be supplied or changed
      reason: Forbidden
    {{- end }}
    {{- range list "kerf.io/resizing" "kerf.io/reclaim-notice" }}
    - expression: >-
        variables.byControl || object.metadata.?annotations[?'{{ . }}'] ==
        (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?'{{ . }}'])
      message: the annotation {{ . }} is written by kerf, and cannot be supplied or changed
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kerf-bookings
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  policyName: kerf-bookings
  validationActions: [Deny]
{{- end }}
