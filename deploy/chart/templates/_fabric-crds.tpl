{{- /* Takes (list KIND SCOPE); the caller adds the columns and the schemas of spec and status. */}}
{{- define "kerf.fabric.crd" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ lower (first .) }}s.cro.hpsys.ibm.ie.com
spec:
  group: cro.hpsys.ibm.ie.com
  scope: {{ last . }}
  names: {kind: {{ first . }}, plural: {{ lower (first .) }}s}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
{{- end }}

{{- define "kerf.fabric.amounts" }}
{{- range list "milli_cpu" "memory" "ephemeral_storage" "allowed_pod_number" }}
{{ . }}: {type: integer, format: int64, minimum: 0}
{{- end }}
{{- end }}

{{- define "kerf.fabric.texts" }}
{{- range . }}
{{ . }}: {type: string}
{{- end }}
{{- end }}

{{- define "kerf.fabric.counts" }}
wanted: {type: integer, description: Cards that are asked for.}
attached: {type: integer, description: Cards that pods can use.}
{{- end }}

{{- define "kerf.fabric.columns" }}
- {name: Wanted, type: integer, jsonPath: .status.wanted}
- {name: Attached, type: integer, jsonPath: .status.attached}
- {name: State, type: string, jsonPath: .status.state}
- {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
- {name: Detail, type: string, jsonPath: .status.{{ . }}, priority: 1}
{{- end }}

{{- define "kerf.fabric.firstRequest" }}
{{- include "kerf.fabric.crd" (list "ComposabilityRequest" "Namespaced") }}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.targetNode}
        {{- include "kerf.fabric.columns" "message" | indent 8 }}
      schema:
        openAPIV3Schema:
          description: Cards that a node is to have from the fabric.
          type: object
          properties:
            spec:
              type: object
              required: [targetNode, resources]
              properties:
                targetNode: {type: string}
                {{- /* The API server prints the enum. It would not run a CEL rule while a required field is missing. */}}
                resource:
                  description: The second generation's field, which this CRD refuses.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  required: [type]
                  properties:
                    type:
                      type: string
                      enum: ["none in this first-generation CRD: for spec.resource, delete the CRD and set kerf's chart value fabric.generation=2"]
                resources:
                  type: object
                  properties:
                    {{- include "kerf.fabric.amounts" . | indent 20 }}
                    scalar_resources:
                      description: Only the key gpu is read.
                      type: object
                      additionalProperties:
                        type: object
                        properties:
                          size: {type: integer, format: int64}
                          model: {type: string}
            status:
              type: object
              required: [state]
              properties:
                {{- include "kerf.fabric.texts" (list "state" "message") | indent 16 }}
                {{- include "kerf.fabric.counts" . | indent 16 }}
                cards:
                  type: array
                  items:
                    type: object
                    properties:
                      {{- include "kerf.fabric.texts" (list "node_name" "model" "device_id" "cdi_device_id") | indent 22 }}
{{- end }}

{{- define "kerf.fabric.device" }}
type: {type: string, enum: [gpu, cxlmemory]}
model: {type: string, minLength: 1}
target_node: {type: string}
force_detach: {type: boolean, description: Detach a card even if it cannot be released.}
{{- end }}

{{- define "kerf.fabric.resource" }}
type: object
required: [type, model, size]
properties:
  {{- include "kerf.fabric.device" . | indent 2 }}
  size: {type: integer, format: int64, minimum: 0}
  allocation_policy: {type: string, enum: [samenode, differentnode], default: samenode}
  other_spec:
    description: The least capacity that a node must have.
    type: object
    properties:
      {{- include "kerf.fabric.amounts" . | indent 6 }}
{{- end }}

{{- define "kerf.fabric.secondRequest" }}
{{- include "kerf.fabric.crd" (list "ComposabilityRequest" "Cluster") }}
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: .spec.resource.model}
        {{- include "kerf.fabric.columns" "error" | indent 8 }}
      schema:
        openAPIV3Schema:
          description: Cards that one or several nodes are to have from the fabric.
          type: object
          properties:
            spec:
              type: object
              required: [resource]
              properties:
                resource:
                  {{- include "kerf.fabric.resource" . | indent 18 }}
            status:
              type: object
              required: [state]
              properties:
                {{- include "kerf.fabric.texts" (list "state" "error") | indent 16 }}
                {{- include "kerf.fabric.counts" . | indent 16 }}
                scalarResource:
                  {{- include "kerf.fabric.resource" . | indent 18 }}
                resources:
                  description: Its ComposableResources, by name.
                  type: object
                  additionalProperties:
                    type: object
                    required: [state]
                    properties:
                      {{- include "kerf.fabric.texts" (list "state" "node_name" "device_id" "cdi_device_id" "error") | indent 22 }}
{{- end }}

{{- define "kerf.fabric.child" }}
{{- include "kerf.fabric.crd" (list "ComposableResource" "Cluster") }}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.target_node}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Card, type: string, jsonPath: .status.device_id}
        - {name: Detail, type: string, jsonPath: .status.error, priority: 1}
      schema:
        openAPIV3Schema:
          description: One card from the fabric.
          type: object
          properties:
            spec:
              type: object
              required: [type, model, target_node]
              properties:
                {{- include "kerf.fabric.device" . | indent 16 }}
            status:
              type: object
              required: [state]
              properties:
                {{- include "kerf.fabric.texts" (list "state" "error" "device_id" "cdi_device_id") | indent 16 }}
{{- end }}

{{- define "kerf.fabric.crds" }}
{{- $generations := dict "1" (list "firstRequest") "2" (list "secondRequest" "child") }}
{{- range get $generations (toString (last .)) | required "fabric.generation: expected 1 or 2" }}
- {{ include (print "kerf.fabric." .) (first $) | fromYaml | toJson }}
{{- end }}
{{- end }}
