{{- $control := list . "control" }}
{{- $installsCRDs := include "kerf.installsCRDs" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kerf-control
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kerf.labels" $control | nindent 4 }}
spec:
  replicas: {{ .Values.control.replicas }}
  strategy:
    {{- if .Values.control.hostNetwork }}
    # The old pod holds the node's ports, and there may be no other node for the new one.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "kerf.selector" $control | nindent 6 }}
  template:
    metadata:
      {{- include "kerf.podMetadata" $control | nindent 6 }}
    spec:
      {{- include "kerf.podSpec" $control | nindent 6 }}
        - name: scheduler-config
          emptyDir: {}
        {{- if $installsCRDs }}
        - name: kerf-crds
          configMap: {name: kerf-crds}
        {{- end }}
        {{- include "kerf.features" (list $ "control.volumes") | nindent 8 }}
      {{- include "kerf.nonRoot" . | nindent 6 }}
      {{- if .Values.control.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kerf.selector" $control | nindent 14 }}
      initContainers:
        - name: scheduler-config
          args:
            - scheduler-config
            - --namespace={{ .Release.Namespace }}
            - --config=/etc/kerf/settings.yaml
            - --output=/etc/kube-scheduler/config.yaml
            {{- $tag := regexFind ":v?1\\.[0-9]+\\." (include "kerf.schedulerImage" .) | trimAll ":." }}
            - --kube-version={{ $tag | default .Capabilities.KubeVersion.Version }}
            - --qps=500
            {{- if gt (int .Values.control.replicas) 1 }}
            - --replicated
            {{- end }}
          env: {{ toJson .Values.control.extraEnv }}
          {{- include "kerf.unprivileged" . | nindent 10 }}
          {{- include "kerf.container" $control | nindent 10 }}
            - {name: scheduler-config, mountPath: /etc/kube-scheduler}
        {{- if $installsCRDs }}
        - name: crds
          args:
            - crds
            - --dir=/etc/kerf-crds
            - --release={{ .Release.Name }}
          env: {{ toJson .Values.control.extraEnv }}
          {{- include "kerf.unprivileged" . | nindent 10 }}
          {{- include "kerf.container" $control | nindent 10 }}
            - {name: kerf-crds, mountPath: /etc/kerf-crds, readOnly: true}
        {{- end }}
      containers:
        - name: control
          args:
            - control
            - --config=/etc/kerf/settings.yaml
            - --log-level={{ .Values.logLevel }}
            - --webhook-listen=:{{ include "kerf.webhookPort" . }}
            {{- with .Values.webhook.certificateLifetime }}
            - --certificate-lifetime={{ int64 . }}
            {{- end }}
            {{- include "kerf.features" (list $ "control.args") | nindent 12 }}
            {{- with include "kerf.defrag" (list $ "control.args") | trim }}
            {{- . | nindent 12 }}
            {{- end }}
            {{- range .Values.control.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "kerf.features" (list $ "control.env") | nindent 12 }}
            {{- range .Values.control.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ include "kerf.webhookPort" . }}}
            - {name: metrics, containerPort: 9395}
          # Serves webhook calls until the API server has dropped this pod's address.
          lifecycle:
            preStop:
              sleep: {seconds: 2}
          {{- include "kerf.probes" . | nindent 10 }}
          {{- include "kerf.unprivileged" . | nindent 10 }}
          {{- include "kerf.container" $control | nindent 10 }}
            {{- include "kerf.features" (list $ "control.mounts") | nindent 12 }}
        - name: kube-scheduler
          image: {{ include "kerf.schedulerImage" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - kube-scheduler
            - --config=/etc/kube-scheduler/config.yaml
            # Spares the pod a role in kube-system. Probes need no authentication.
            - --authentication-skip-lookup
            {{- with include "kerf.features" (list $ "kube-scheduler.flags") | trim }}
            {{- . | nindent 12 }}
            {{- end }}
          {{- if not (dig "limits" "memory" "" (.Values.kubeScheduler.resources | default dict)) }}
          # Its check of each node leaves garbage for every extended resource that a pod names.
          env: [{name: GOGC, value: "250"}]
          {{- end }}
          # No readiness probe: the pod's readiness says whether the webhook can be called.
          livenessProbe:
            {{- if gt (int .Values.control.replicas) 1 }}
            # This is control's port. While control is down, the Lease must go to another replica.
            httpGet: {path: /healthz, port: 9395}
            periodSeconds: 2
            failureThreshold: 3
            {{- else }}
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            failureThreshold: 6
            {{- end }}
            timeoutSeconds: 5
          resources: {{ toJson .Values.kubeScheduler.resources }}
          {{- include "kerf.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/kube-scheduler, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: kerf-control
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kerf.labels" $control | nindent 4 }}
spec:
  # publishNotReadyAddresses is left out because control sets it, so that the webhook is still
  # called while the kube-scheduler container is down.
  selector:
    {{- include "kerf.selector" $control | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 9395, targetPort: metrics}
{{- if gt (int .Values.control.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kerf-control
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kerf.labels" $control | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "kerf.selector" $control | nindent 6 }}
{{- end }}
