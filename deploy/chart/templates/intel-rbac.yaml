{{- /* What the plugins that call the API server may do, by service account. */}}
{{- define "kerf.intel.accounts" }}
{{- $kubelet := list "nodes/pods" }}
{{- if semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version }}
{{- $kubelet = append $kubelet "nodes/proxy" }}
{{- end }}
kerf-intel-fpga:
  - {resources: [nodes], verbs: [get]}
kerf-intel-sgx:
  - {resources: [nodes], verbs: [list, watch]}
  - {resources: [nodes/status], verbs: [patch]}
kerf-intel-gpu:
  - {resources: [nodes], verbs: [list, watch]}
  - {resources: [nodes/status], verbs: [patch]}
  - {resources: [pods], verbs: [list]}
  - {resources: [events], verbs: [create]}
  - {resources: {{ toJson $kubelet }}, verbs: [get]}
gpu-manager-sa:
  - {resources: [pods], verbs: [list]}
  - {resources: {{ toJson $kubelet }}, verbs: [get]}
{{- end }}

{{- if .Values.intel.enabled }}
{{- $namespace := include "kerf.intel.namespace" . }}
{{- $labels := include "kerf.labels" (list . "plugin") | fromYaml | toJson }}
{{- range $account, $rules := include "kerf.intel.accounts" . | fromYaml }}
{{- $name := print "kerf-" (trimPrefix "kerf-" $account) }}
{{- /* Intel's operator may have left its own account behind. */}}
{{- $found := lookup "v1" "ServiceAccount" $namespace $account }}
{{- if or (not $found) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) $.Release.Name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $account }}, namespace: {{ $namespace }}, labels: {{ $labels }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, labels: {{ $labels }}}
rules:
  {{- range $rules }}
  - {{ set . "apiGroups" (list "") | toJson }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}, labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kerf-control-intel, namespace: {{ $namespace }}, labels: {{ $labels }}}
rules:
  - {apiGroups: [apps], resources: [daemonsets], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps, serviceaccounts], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kerf-control-intel, namespace: {{ $namespace }}, labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kerf-control-intel}
subjects:
  - {kind: ServiceAccount, name: kerf-control, namespace: {{ .Release.Namespace }}}
{{- end }}
