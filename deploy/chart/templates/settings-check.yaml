{{- /*
Old and new pods read the same ConfigMap, so a bad setting in it would also stop an old pod at its
next restart. The new image therefore reads the new settings before anything is changed.
*/}}
{{- define "kerf.checkMetadata" -}}
name: kerf-settings-check
namespace: {{ .Release.Namespace }}
labels:
  {{- include "kerf.labels" (list . "settings-check") | nindent 2 }}
annotations:
  helm.sh/hook: pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kerf.checkMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-1"
data:
  settings.yaml: |
    {{- include "kerf.settings" . | nindent 4 }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "kerf.checkMetadata" . | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  nodeSelector: {{ toJson .Values.control.nodeSelector }}
  tolerations: {{ toJson .Values.control.tolerations }}
  {{- with dig "nodeAffinity" nil (.Values.control.affinity | default dict) }}
  affinity: {nodeAffinity: {{ toJson . }}}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - name: settings
      configMap: {name: kerf-settings-check}
    {{- range .Values.control.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
  containers:
    - name: check
      args: [settings, --config=/etc/kerf/settings.yaml]
      env: {{ toJson .Values.control.extraEnv }}
      {{- include "kerf.unprivileged" . | nindent 6 }}
      {{- include "kerf.container" (list . "control") | nindent 6 }}
