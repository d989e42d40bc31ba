{{- /* Takes (list $ EXEMPT_NAMESPACES). */}}
{{- define "kerf.webhook" -}}
{{- $notIgnored := dict "key" "hami.io/webhook" "operator" "NotIn" "values" (list "ignore") -}}
admissionReviewVersions: [v1]
# A warning about a pod becomes an event on its owner.
sideEffects: NoneOnDryRun
timeoutSeconds: 10
# A later webhook can add containers.
reinvocationPolicy: IfNeeded
clientConfig:
  service: {name: kerf-control, namespace: {{ (first .).Release.Namespace }}, path: /webhook}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
objectSelector:
  matchExpressions:
    - {{ toJson $notIgnored }}
namespaceSelector:
  matchExpressions:
    - {{ toJson $notIgnored }}
    {{- with last . }}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
    {{- end }}
{{- end -}}

{{- /* Takes (list $ PATH). With kerf down, the request goes on without it. */}}
{{- define "kerf.optionalWebhook" -}}
failurePolicy: Ignore
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
timeoutSeconds: 2
clientConfig:
  service: {name: kerf-control, namespace: {{ (first .).Release.Namespace }}, path: {{ last . }} }
{{- end -}}

{{- /* Takes (list $ GROUPS_AND_RESOURCES). Warns of what kerf would ignore in such an object. */}}
{{- define "kerf.specWebhook" -}}
{{ include "kerf.optionalWebhook" (list (first .) "/validate") }}
rules:
  - { {{- last . }}, apiVersions: ["*"], operations: [CREATE, UPDATE], scope: "*"}
matchConditions:
  - name: is-new-or-changed
    expression: >-
      oldObject == null || object.?spec != oldObject.?spec ||
      object.metadata.?labels != oldObject.metadata.?labels
{{- end -}}

# kerf control fills this in, and sets each caBundle below.
apiVersion: v1
kind: Secret
metadata:
  name: kerf-webhook-tls
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
type: Opaque
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kerf
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
  {{- with $.Values.webhook.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
  # With kerf down, a GPU pod is refused: it would otherwise fail later, on its node.
  - name: gpu-pods.kerf.io
    failurePolicy: Fail
    matchConditions:
      - name: asks-for-gpu
        expression: {{ include "kerf.asksForGPU" . | quote }}
    {{- include "kerf.webhook" (list . (list)) | nindent 4 }}
  {{- if has (include "kerf.setting" (list . "overwriteEnv") | lower) (list "true" "yes" "on" "t" "1") }}
  # Hides the cards from all other pods, which must still start with kerf down.
  - name: other-pods.kerf.io
    failurePolicy: Ignore
    matchConditions:
      - name: asks-for-no-gpu
        expression: {{ print "!" (include "kerf.asksForGPU" .) | quote }}
    {{- $exempt := append .Values.webhook.exemptNamespaces .Release.Namespace | uniq }}
    {{- include "kerf.webhook" (list . $exempt) | nindent 4 }}
  {{- end }}
  # Lets a rewritten pod be applied again. The API server would refuse each update that this matches.
  - name: pod-updates.kerf.io
    {{- include "kerf.optionalWebhook" (list . "/webhook") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE], scope: "*"}
    matchConditions:
      - name: changes-what-admission-rewrites
        expression: >-
          ['schedulerName', 'priorityClassName', 'priority', 'preemptionPolicy', 'resources'].exists(field,
            dyn(object.spec)[?field] != dyn(oldObject.spec)[?field]) ||
          ['containers', 'initContainers'].exists(list, ['resources', 'env', 'volumeMounts'].exists(field,
            dyn(object.spec)[?list].orValue([]).map(c, c[?field]) !=
            dyn(oldObject.spec)[?list].orValue([]).map(c, c[?field])))
  {{- include "kerf.features" (list . "mutating") | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kerf
  labels:
    {{- include "kerf.labels" (list . "control") | nindent 4 }}
  {{- with .Values.webhook.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
  # These two only warn, of input that kerf would ignore or misread.
  - name: quotas.kerf.io
    {{- include "kerf.optionalWebhook" (list . "/validate") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [resourcequotas], operations: [CREATE, UPDATE], scope: "*"}
    matchConditions:
      - name: limits-cards
        expression: >-
          object.spec.?hard.orValue({}).exists(key, key.contains('nvidia.com/') ||
            {{ include "kerf.resourceNames" . }}.exists(name, key.endsWith(name)))
  - name: nodes.kerf.io
    {{- include "kerf.optionalWebhook" (list . "/validate") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: "*"}
    matchConditions:
      - name: changes-cordon-or-partitioning
        expression: >-
          object.metadata.?annotations[?'hami.io/device-cordon'] !=
            oldObject.metadata.?annotations[?'hami.io/device-cordon'] ||
          object.metadata.?labels[?'nos.nebuly.com/gpu-partitioning'] !=
            oldObject.metadata.?labels[?'nos.nebuly.com/gpu-partitioning']
  {{- include "kerf.features" (list . "validating") | nindent 2 }}
