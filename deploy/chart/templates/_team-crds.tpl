{{- /*
The quotas and PodGroups of nos, scheduler-plugins, Koordinator and Volcano. A status, and Volcano's
spec, keep any field, so that those systems can share the objects. The other specs list all that
they have, so that kubectl refuses a misspelt field.
*/}}

{{/* The schema of a map from resource names to quantities. */}}
{{- define "kerf.resourceList" -}}
{type: object, additionalProperties: {x-kubernetes-int-or-string: true, pattern: '^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9.]+)?$'}}
{{- end }}

{{- define "kerf.quotaSchema" }}
description: What a team is guaranteed, and the most that it may book.
spec:
  min: {{ include "kerf.resourceList" . }}
  max: {{ include "kerf.resourceList" . }}
  {{- if eq .kind "CompositeElasticQuota" }}
  namespaces: {type: array, minItems: 1, items: {type: string}}
  {{- end }}
status:
  used: {{ include "kerf.resourceList" . }}
columns:
  {{- if eq .kind "CompositeElasticQuota" }}
  - {name: Namespaces, type: string, jsonPath: .spec.namespaces}
  {{- end }}
  - {name: Min, type: string, jsonPath: .spec.min}
  - {name: Max, type: string, jsonPath: .spec.max}
  - {name: Used, type: string, jsonPath: .status.used}
{{- end }}

{{- define "kerf.podGroupSchema" }}
description: Pods that are bound all together or not at all.
spec:
  minMember: {type: integer, format: int32{{ if hasKey . "leastMembers" }}, minimum: {{ .leastMembers }}{{ end }}}
  minResources: {{ include "kerf.resourceList" . }}
  {{- if eq .group "scheduling.volcano.sh" }}
  queue: {type: string, default: default}
  {{- else }}
  scheduleTimeoutSeconds: {type: integer, format: int32}
  {{- end }}
status:
  phase: {type: string}
  {{- range list "running" "succeeded" "failed" }}
  {{ . }}: {type: integer, format: int32}
  {{- end }}
columns:
  - {name: Phase, type: string, jsonPath: .status.phase}
  - {name: MinMember, type: integer, jsonPath: .spec.minMember}
  - {name: Running, type: integer, jsonPath: .status.running}
  - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
  - {name: Failed, type: integer, jsonPath: .status.failed}
{{- end }}

{{/* Takes a row of the two tables below, and gives its CRD as a list item. */}}
{{- define "kerf.teamCRD" }}
{{- $own := include (eq .kind "PodGroup" | ternary "kerf.podGroupSchema" "kerf.quotaSchema") . | fromYaml }}
{{- $open := dict "x-kubernetes-preserve-unknown-fields" true }}
{{- $properties := dict
  "spec" (merge (dict "type" "object" "properties" $own.spec) (.hasMoreFields | default false | ternary $open (dict)))
  "status" (merge (dict "type" "object" "properties" $own.status) $open) }}
{{- $schema := dict "type" "object" "description" $own.description "properties" $properties }}
{{- $age := dict "name" "Age" "type" "date" "jsonPath" ".metadata.creationTimestamp" }}
{{- $version := dict "name" (.version | default "v1alpha1") "served" true "storage" true
  "schema" (dict "openAPIV3Schema" $schema) "subresources" (dict "status" (dict))
  "additionalPrinterColumns" (append $own.columns $age) }}
{{- $names := dict "kind" .kind "plural" (print (lower .kind) "s") "singular" (lower .kind) }}
{{- with .shortNames }}{{ $_ := set $names "shortNames" . }}{{ end }}
{{- $metadata := dict "name" (print $names.plural "." .group) }}
{{- /* The API server demands this of a group under k8s.io. It names the review of these kinds. */}}
{{- if hasSuffix ".k8s.io" .group }}
{{- $_ := set $metadata "annotations" (dict "api-approved.kubernetes.io" "https://github.com/kubernetes-sigs/scheduler-plugins/pull/52") }}
{{- end }}
- {{ toJson (dict "apiVersion" "apiextensions.k8s.io/v1" "kind" "CustomResourceDefinition" "metadata" $metadata
  "spec" (dict "group" .group "scope" "Namespaced" "names" $names "versions" (list $version))) }}
{{- end }}

{{- define "kerf.budgets.kinds" }}
- {group: nos.nebuly.com, kind: ElasticQuota, shortNames: [eq, eqs]}
- {group: nos.nebuly.com, kind: CompositeElasticQuota, shortNames: [ceq, ceqs]}
- {group: scheduling.x-k8s.io, kind: ElasticQuota, shortNames: [eq, eqs]}
- {group: scheduling.sigs.k8s.io, kind: ElasticQuota}
{{- end }}

{{- define "kerf.gangs.kinds" }}
- {group: scheduling.x-k8s.io, kind: PodGroup, shortNames: [pg, pgs], leastMembers: 1}
- {group: scheduling.sigs.k8s.io, kind: PodGroup}
{{- if include "kerf.servesVolcano" . }}
- {group: scheduling.volcano.sh, version: v1beta1, kind: PodGroup, shortNames: [pg, podgroup-v1beta1], leastMembers: 0, hasMoreFields: true}
{{- end }}
{{- end }}

{{- define "kerf.budgets.crds" }}
{{- range include "kerf.budgets.kinds" (first .) | fromYamlArray }}{{ include "kerf.teamCRD" . }}{{ end }}
{{- end }}

{{- define "kerf.gangs.crds" }}
{{- range include "kerf.gangs.kinds" (first .) | fromYamlArray }}{{ include "kerf.teamCRD" . }}{{ end }}
{{- end }}
