{{/*
The API groups and the plural of the PodGroups, as the two keys of a rule. Kinds that the cluster
may lack are there too, so that the API server answers for them with 404 and not with 403.
*/}}
{{- define "kerf.gangs.resources" -}}
apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.k8s.io], resources: [podgroups{{ . }}]
{{- end }}

{{/* Not empty if kerf stands in for Volcano's scheduler. */}}
{{- define "kerf.servesVolcano" -}}
{{- if has "volcano" (include "kerf.otherSchedulerNames" . | fromJsonArray) }}true{{ end }}
{{- end }}

{{/* The labels and annotations that name a pod's gang. */}}
{{- define "kerf.gangs.marks" -}}
labels:
  - scheduling.x-k8s.io/pod-group
  - pod-group.scheduling.sigs.k8s.io
  - pod-group.scheduling.sigs.k8s.io/name
annotations:
  - gang.scheduling.koordinator.sh/name
  {{- if include "kerf.servesVolcano" . }}
  - scheduling.k8s.io/group-name
  {{- end }}
{{- end }}

{{/* CEL: is the pod in a gang, and not meant for some other scheduler? */}}
{{- define "kerf.gangs.isMember" -}}
{{- $own := include "kerf.setting" (list . "schedulerName") | default "kerf-scheduler" }}
{{- $schedulers := list "" "default-scheduler" "koord-scheduler" $own (print $own "-claims") -}}
(object.spec.?schedulerName.orValue("") in {{ toJson $schedulers }} && (has(dyn(object.spec).schedulingGroup)
{{- range $field, $keys := include "kerf.gangs.marks" . | fromYaml }} || {{ toJson $keys }}.exists(key, key in object.metadata.?{{ $field }}.orValue({})){{ end }}))
{{- end }}

{{- define "kerf.gangs" }}
{{- $ := first . }}
{{- $slot := last . }}
{{- if eq $slot "control.ClusterRole" }}
- { {{- include "kerf.gangs.resources" "" }}, verbs: [list, watch]}
- { {{- include "kerf.gangs.resources" "/status" }}, verbs: [patch]}
# Koordinator's and Volcano's own CRDs have no status subresource.
- {apiGroups: [scheduling.sigs.k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}

{{- else if eq $slot "view" }}
- { {{- include "kerf.gangs.resources" "" }}, verbs: [get, list, watch]}

{{- else if eq $slot "edit" }}
{{- range include "kerf.gangs.kinds" $ | fromYamlArray }}
- {apiGroups: [{{ .group }}], resources: [podgroups], verbs: [create, update, patch, delete, deletecollection]}
{{- end }}

{{- else if eq $slot "kube-scheduler.flags" }}
# Nothing else wakes a member that was rejected for its affinity to a sibling that came later.
- --pod-max-in-unschedulable-pods-duration=5s

{{- else if eq $slot "pods" }}
- {{ include "kerf.gangs.isMember" $ | quote }}

{{- else if eq $slot "validating" }}
- name: gangs.kerf.io
  {{- include "kerf.specWebhook" (list $ (include "kerf.gangs.resources" "")) | nindent 2 }}
{{- end }}
{{- end }}
