{{- if .Values.confineAgents }}
# RBAC cannot say "its own node". A pod's token names the node that the pod is on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kerf-agents
  labels:
    {{- include "kerf.labels" (list . "agent") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "kerf.matchDefaults" . | nindent 4 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
        scope: "*"
      - apiGroups: [coordination.k8s.io, slo.koordinator.sh, scheduling.koordinator.sh, topology.node.k8s.io]
        apiVersions: ["*"]
        resources: [leases, nodemetrics, nodemetrics/status, devices, noderesourcetopologies]
        operations: [CREATE, UPDATE, DELETE]
        scope: "*"
      {{- if include "kerf.servesClaims" . }}
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
        scope: "*"
      {{- end }}
  matchConditions:
    - name: by-an-agent
      {{- $intel := print "system:serviceaccount:" (.Values.intel.namespace | default .Release.Namespace) ":kerf-intel-" }}
      expression: >-
        request.userInfo.username in ['system:serviceaccount:{{ .Release.Namespace }}:kerf-agent',
          '{{ $intel }}gpu', '{{ $intel }}sgx']
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: isNode
      expression: request.resource.resource == 'nodes'
  validations:
    {{- if include "kerf.servesClaims" . }}
    # The driver, the node and the pool of a ResourceSlice cannot change.
    - expression: >-
        request.resource.resource != 'resourceslices' ||
        [dyn(object == null ? oldObject : object)].all(slice,
          slice.spec.driver == 'gpu.nvidia.com' && slice.spec.pool.name == variables.node &&
          slice.spec.?nodeName.orValue('') == variables.node &&
          (object == null || slice.metadata.name.startsWith(variables.node + '-gpu.nvidia.com-')))
      message: kerf's agent may change only the ResourceSlices of gpu.nvidia.com on its own node
      reason: Forbidden
    {{- end }}
    - expression: >-
        {{- if include "kerf.servesClaims" . }}
        request.resource.resource == 'resourceslices' ||
        {{- end }}
        (request.resource.resource == 'leases' ? ['kerf-agent-', 'kerf-usage-'] : ['']).exists(prefix,
          (object == null ? oldObject : object).metadata.name == prefix + variables.node)
      message: kerf's agent may change only what belongs to its own node
      reason: Forbidden
    - expression: >-
        !variables.isNode ||
        (object.spec == oldObject.spec && object.metadata.?labels == oldObject.metadata.?labels &&
         ['kerf.io/fabric', 'kerf.io/held-room', 'kerf.io/release-cards', 'kerf.io/spec-slices',
          'kerf.io/spec-counts', 'kerf.io/spec-modes', 'kerf.io/card-modes'].all(key,
           object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
      message: kerf's agent may change neither its node's labels and taints nor control's annotations
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kerf-agents
  labels:
    {{- include "kerf.labels" (list . "agent") | nindent 4 }}
spec:
  policyName: kerf-agents
  validationActions: [Deny]
{{- end }}
