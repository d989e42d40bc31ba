{{/* Not empty if control is to create Koordinator's PriorityClasses. */}}
{{- define "kerf.createsPriorityClasses" -}}
{{- if and (include "kerf.isOn" (list . "lending")) (dig "priorityClasses" true (.Values.lending | default dict)) }}true{{ end }}
{{- end }}

{{- define "kerf.lending" }}
{{- $ := first . }}
{{- $slot := last . }}
{{- $values := $.Values.lending }}
{{- $configName := $values.configName }}
{{- $exempt := append $.Values.webhook.exemptNamespaces $.Release.Namespace | uniq }}

{{- if eq $slot "control.args" }}
- --config-namespace={{ $values.configNamespace }}
- --slo-config-name={{ $configName }}
- --koord-scheduler-pods={{ $values.koordSchedulerPods | default "auto" }}
{{- if include "kerf.createsPriorityClasses" $ }}
- --create-priority-classes
{{- end }}

{{- else if eq $slot "control.ClusterRole" }}
# The ConfigMap's namespace need not exist yet, so a Role cannot give this.
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote $configName }}], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces, limitranges], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch{{ if include "kerf.createsPriorityClasses" $ }}, create{{ end }}]}
# These show whether Koordinator's scheduler is installed.
- {apiGroups: [apps], resources: [deployments], resourceNames: [koord-scheduler], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [koord-scheduler], verbs: [list, watch]}
- {apiGroups: [config.koordinator.sh], resources: [clustercolocationprofiles], verbs: [list, watch]}
- {apiGroups: [scheduling.koordinator.sh], resources: [devices], verbs: [list, watch]}
- {apiGroups: [slo.koordinator.sh], resources: [nodemetrics], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, list, watch, patch]}

{{- else if eq $slot "agent.args" }}
- --cgroup-root=/host-cgroup
- --node-agent={{ $values.nodeAgent }}
- --lend-after={{ $values.idleSeconds | int }}s
{{- with $values.evictionsOff }}
- --evictions-off={{ join "," . }}
{{- end }}

{{- else if eq $slot "agent.ClusterRole" }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [scheduling.koordinator.sh], resources: [devices], verbs: [list, watch, create, patch]}
- {apiGroups: [slo.koordinator.sh], resources: [nodemetrics], verbs: [list, watch]}
- {apiGroups: [slo.koordinator.sh], resources: [nodemetrics/status], verbs: [patch]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, create, patch]}

{{- else if eq $slot "agent.volumes" }}
- name: cgroup
  hostPath: {path: /sys/fs/cgroup, type: Directory}

{{- else if eq $slot "agent.mounts" }}
- {name: cgroup, mountPath: /host-cgroup}

{{- else if eq $slot "pods" }}
- {{ include "kerf.limitsMatch" "^(koordinator[.]sh/gpu|kubernetes[.]io/gpu(-core|-memory|-memory-ratio)?$)" | quote }}

{{- else if eq $slot "mutating" }}
# Kubelet keeps writing its own allocatable amounts. With kerf down, those are what the node offers.
- name: amplification.kerf.io
  {{- include "kerf.optionalWebhook" (list $ "/webhook") | nindent 2 }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE], scope: "*"}
  matchConditions:
    - name: is-amplified
      expression: "'node.koordinator.sh/raw-allocatable' in object.metadata.?annotations.orValue({})"
{{- /* With overwriteEnv, other-pods.kerf.io brings these pods already. */}}
{{- if not (has (include "kerf.setting" (list $ "overwriteEnv") | lower) (list "true" "yes" "on" "t" "1")) }}
- name: profiles.kerf.io
  failurePolicy: Ignore
  matchConditions:
    - name: asks-for-no-gpu
      expression: {{ print "!" (include "kerf.asksForGPU" $) | quote }}
    # A pod that was written for Koordinator, or a copy of a booked pod, whose booking must be
    # removed. While lending is in use, control adds a copy of this webhook for the pods that this
    # condition leaves out. It finds the condition by its name.
    - name: uses-lending
      expression: >-
        {{ include "kerf.limitsMatch" "^(kubernetes[.]io/(batch-|rdma$|fpga$)|koordinator[.]sh/)" }} ||
        object.spec.?schedulerName.orValue("") == "koord-scheduler" ||
        [object.metadata.?labels, object.metadata.?annotations].exists(keys,
          keys.orValue({}).exists(key, key.contains('koordinator.sh/'))) ||
        {{ include "kerf.bookingKeys" $ }}.exists(key, key in object.metadata.?annotations.orValue({}))
  {{- include "kerf.webhook" (list $ $exempt) | nindent 2 }}
{{- end }}

{{- else if eq $slot "validating" }}
{{- $hook := include "kerf.webhook" (list $ $exempt) | fromYaml }}
{{- $keys := toJson (list "koordinator.sh/qosClass" "koordinator.sh/priority-class" "koordinator.sh/priority") }}
- name: classes.kerf.io
  {{- include "kerf.optionalWebhook" (list $ "/validate") | nindent 2 }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: "*"}
  namespaceSelector: {{ toJson $hook.namespaceSelector }}
  matchConditions:
    - name: has-or-changes-a-class
      expression: >-
        oldObject == null
        ? 'koordinator.sh/qosClass' in object.metadata.?labels.orValue({}) ||
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
        c.?resources.?requests.orValue({}).exists(name, name.startsWith('kubernetes.io/batch-')))
        : {{ $keys }}.exists(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
- name: colocation-profiles.kerf.io
  {{- include "kerf.specWebhook" (list $ "apiGroups: [config.koordinator.sh], resources: [clustercolocationprofiles]") | nindent 2 }}
{{- end }}
{{- end }}
