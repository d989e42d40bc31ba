{{- define "kerf.queries" }}
{{- $slot := last . }}
{{- if eq $slot "control.ClusterRole" }}
- {apiGroups: [kerf.io], resources: [queries], verbs: [get, list, watch, delete, deletecollection]}
- {apiGroups: [kerf.io], resources: [queries/status], verbs: [patch]}

{{- else if eq $slot "edit" }}
- {apiGroups: [kerf.io], resources: [queries], verbs: [create, get, delete]}
{{- end }}
{{- end }}

{{- define "kerf.queries.crds" }}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: queries.kerf.io}
  spec:
    group: kerf.io
    scope: Namespaced
    names: {kind: Query, plural: queries, singular: query}
    versions:
      - name: v1alpha1
        served: true
        storage: true
        subresources: {status: {}}
        schema:
          openAPIV3Schema:
            type: object
            description: Asks kerf for a report on this namespace. It is deleted after a minute.
            required: [spec]
            properties:
              spec:
                type: object
                required: [command]
                properties:
                  command: {type: string, enum: [status, why, usage]}
                  pod: {type: string, maxLength: 253}
                  node: {type: string, maxLength: 253}
                  by: {type: string, maxLength: 330}
                  from: {type: string, maxLength: 32}
                  to: {type: string, maxLength: 32}
                  days: {type: integer}
                  omitsPods: {type: boolean}
              status:
                type: object
                properties:
                  done: {type: boolean}
                  report: {type: string, description: What the command prints with -o json.}
                  error: {type: string}
{{- end }}
