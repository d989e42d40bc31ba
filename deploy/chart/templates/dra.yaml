{{- if include "kerf.servesClaims" . }}
{{- if semverCompare "<1.34.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "dra.enabled needs Kubernetes 1.34 or later, and this is %s" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- $nvidia := "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type" }}
{{- $hami := "hami-core-gpu.project-hami.io" }}
{{- /* kube-scheduler's own allocator, which pods with another driver's claim meet, knows only the first. */}}
{{- $classes := dict
  "gpu.nvidia.com" (print $nvidia " == 'gpu'")
  "mig.nvidia.com" (print $nvidia " == 'mig'")
  $hami (printf "%s == 'gpu' || device.driver == '%s' && device.attributes['%s'].type == 'hami-gpu'" $nvidia $hami $hami) }}
{{- range $name, $selector := $classes }}
---
# It has no extendedResourceName: with nvidia.com/gpu there, kube-scheduler would refuse shares.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "kerf.labels" (list $ "control") | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: {{ quote $selector }}
{{- end }}
---
# Another allocator knows nothing of device plugin pods, and would overbook their cards.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kerf-claims
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "kerf.matchDefaults" . | nindent 4 }}
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims/status]
        operations: [UPDATE]
        scope: "*"
  matchConditions:
    - name: not-control
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:kerf-control'
  validations:
    - expression: >-
        oldObject.?status.?allocation.hasValue() ||
        !object.?status.?allocation.?devices.?results.orValue([]).exists(r, r.driver == 'gpu.nvidia.com')
      message: >-
        only kerf allocates devices of gpu.nvidia.com: make the pod again with no schedulerName,
        or with kerf-scheduler
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kerf-claims
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
spec:
  policyName: kerf-claims
  validationActions: [Deny]
{{- end }}
