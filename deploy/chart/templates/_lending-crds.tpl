{{- /*
Koordinator's kinds. Fields that kerf does not read are kept as they come, so that Koordinator's
own components can share the objects.
*/}}
{{- define "kerf.lending.NodeMetric" }}
group: slo.koordinator.sh
subresources: {status: {}}
columns:
  - {name: CPU, type: string, jsonPath: .status.nodeMetric.nodeUsage.resources.cpu}
  - {name: Memory, type: string, jsonPath: .status.nodeMetric.nodeUsage.resources.memory}
  - {name: Updated, type: date, jsonPath: .status.updateTime}
description: What a node and its pods use.
properties:
  spec:
    type: object
    properties:
      metricCollectPolicy:
        type: object
        properties:
          aggregateDurationSeconds: {type: integer, format: int64}
          reportIntervalSeconds: {type: integer, format: int64}
          nodeAggregatePolicy:
            type: object
            properties:
              durations: {type: array, items: {type: string}}
          nodeMemoryCollectPolicy:
            type: string
            enum: [usageWithoutPageCache, usageWithHotPageCache, usageWithPageCache]
  status:
    type: object
    x-kubernetes-preserve-unknown-fields: true
    properties:
      updateTime: {type: string, format: date-time}
{{- end }}

{{- define "kerf.lending.Device" }}
group: scheduling.koordinator.sh
description: The devices of a node.
properties:
  spec:
    type: object
    properties:
      devices:
        type: array
        items:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            type: {type: string}
            id: {type: string}
            minor: {type: integer, format: int32}
            health: {type: boolean, default: false}
            resources:
              type: object
              additionalProperties: {x-kubernetes-int-or-string: true}
  status: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}

{{- define "kerf.lending.ClusterColocationProfile" }}
group: config.koordinator.sh
subresources: {status: {}}
description: Edits to make to the new pods that it selects.
properties:
  spec:
    type: object
    properties:
      {{- range list "selector" "namespaceSelector" }}
      {{ . }}:
        type: object
        properties:
          matchLabels: {type: object, additionalProperties: {type: string}}
          matchExpressions:
            type: array
            items:
              type: object
              required: [key, operator]
              properties:
                key: {type: string}
                operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                values: {type: array, items: {type: string}}
      {{- end }}
      {{- range list "labels" "annotations" "labelKeysMapping" "annotationKeysMapping" "labelSuffixes" }}
      {{ . }}: {type: object, additionalProperties: {type: string}}
      {{- end }}
      probability: {x-kubernetes-int-or-string: true}
      schedulerName: {type: string}
      qosClass: {type: string, enum: [LSE, LSR, LS, BE, SYSTEM]}
      priorityClassName: {type: string}
      koordinatorPriority: {type: integer, format: int32}
      patch: {x-kubernetes-preserve-unknown-fields: true}
  status: {type: object}
{{- end }}

{{- define "kerf.lending.crds" }}
{{- range $kind := list "NodeMetric" "Device" "ClusterColocationProfile" }}
{{- $own := include (print "kerf.lending." $kind) $ | fromYaml }}
{{- $plural := print (lower $kind) "s" }}
{{- $schema := dict "type" "object" "description" $own.description "properties" $own.properties }}
{{- $version := dict "name" "v1alpha1" "served" true "storage" true "schema" (dict "openAPIV3Schema" $schema) }}
{{- with $own.subresources }}{{ $_ := set $version "subresources" . }}{{ end }}
{{- with $own.columns }}{{ $_ := set $version "additionalPrinterColumns" . }}{{ end }}
{{- $names := dict "kind" $kind "plural" $plural "singular" (lower $kind) }}
- {{ toJson (dict "apiVersion" "apiextensions.k8s.io/v1" "kind" "CustomResourceDefinition"
  "metadata" (dict "name" (print $plural "." $own.group))
  "spec" (dict "group" $own.group "scope" "Cluster" "names" $names "versions" (list $version))) }}
{{- end }}
{{- end }}

{{/*
It is apart from the others because the first released chart did not have it. Other exporters and
schedulers use v1alpha2, and find the CRD there already, so it serves both versions and prunes nothing.
*/}}
{{- define "kerf.lending.topologyCRD" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    # The API server demands this of a group under k8s.io.
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, plural: noderesourcetopologies, singular: noderesourcetopology}
  versions:
    {{- range list "v1alpha1" "v1alpha2" }}
    - name: {{ . }}
      served: true
      storage: {{ eq . "v1alpha2" }}
      schema:
        openAPIV3Schema:
          type: object
          description: A node's NUMA zones, and the resources of each.
          x-kubernetes-preserve-unknown-fields: true
          required: [zones]
          properties:
            topologyPolicies: {type: array, items: {type: string}}
            zones:
              type: array
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                required: [name, type]
                properties:
                  name: {type: string}
                  type: {type: string}
    {{- end }}
{{- end }}
