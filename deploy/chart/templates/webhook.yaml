{{- /* Takes (list $ EXEMPT_NAMESPACES). */}}
{{- define "kerf.webhook" -}}
{{- $notIgnored := dict "key" "hami.io/webhook" "operator" "NotIn" "values" (list "ignore") -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 10
# A later webhook can add containers.
reinvocationPolicy: IfNeeded
clientConfig:
  service: {name: kerf-control, namespace: {{ (first .).Release.Namespace }}, path: /webhook}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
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
  {{- include "kerf.features" (list . "mutating") | nindent 2 }}
{{- with include "kerf.features" (list . "validating") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kerf
  labels:
    {{- include "kerf.labels" (list $ "control") | nindent 4 }}
webhooks:
  {{- . | nindent 2 }}
{{- end }}
