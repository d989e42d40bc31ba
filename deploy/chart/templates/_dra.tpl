{{/* Not empty if kerf serves ResourceClaims. Unlike the other features, it is off by default. */}}
{{- define "kerf.servesClaims" -}}
{{- if dig "enabled" false (.Values.dra | default dict) }}true{{ end }}
{{- end }}

{{- define "kerf.dra" }}
{{- $ := first . }}
{{- $slot := last . }}
{{- if hasPrefix "agent." $slot }}
{{- include "kerf.dra.agent" . }}

{{- else if eq $slot "control.ClusterRole" }}
# system:kube-scheduler has the rights on claims and classes.
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates, devicetaintrules], verbs: [list, watch]}

{{- else if eq $slot "view" }}
# Kubernetes' own roles have these two rules by 1.36.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get, list, watch]}

{{- else if eq $slot "edit" }}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [create, update, patch, delete, deletecollection]}

{{- else if eq $slot "mutating" }}
{{- $hook := include "kerf.webhook" (list $ (list)) | fromYaml }}
{{- $_ := set $hook.clientConfig.service "path" "/claims" }}
# Only control can tell whose a pod's claims are. A control that has DRA off refuses this path.
- name: claim-pods.kerf.io
  failurePolicy: Fail
  matchConditions:
    - name: has-claims
      expression: has(object.spec.resourceClaims)
  {{- toYaml $hook | nindent 2 }}
# With kerf down, a claim with amounts is refused: the API server might drop them with no word.
- name: claims.kerf.io
  failurePolicy: Fail
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  matchPolicy: Equivalent
  clientConfig:
    service: {name: kerf-control, namespace: {{ $.Release.Namespace }}, path: /claims}
  rules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims, resourceclaimtemplates], operations: [CREATE, UPDATE], scope: "*"}
  matchConditions:
    - name: is-new-or-changed
      expression: oldObject == null || object.spec != oldObject.spec
    - name: names-amounts
      expression: >-
        (has(dyn(object.spec).spec) ? dyn(object.spec).spec : dyn(object.spec)).?devices.?requests.orValue([]).exists(r,
          r.?exactly.?capacity.hasValue() || r.?firstAvailable.orValue([]).exists(a, has(a.capacity)))

{{- else if eq $slot "validating" }}
# It only warns. A claim that is made from a template was looked at as that template.
- name: claims.kerf.io
  {{- include "kerf.optionalWebhook" (list $ "/validate") | nindent 2 }}
  matchPolicy: Equivalent
  rules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims, resourceclaimtemplates], operations: [CREATE], scope: "*"}
  matchConditions:
    - name: is-written-by-a-user
      expression: "!('resource.kubernetes.io/pod-claim-name' in object.metadata.?annotations.orValue({}))"
{{- end }}
{{- end }}
