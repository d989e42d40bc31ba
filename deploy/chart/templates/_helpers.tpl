{{/* Most helpers take (list $ COMPONENT). Names are fixed, since a cluster has one kerf. */}}

{{- define "kerf.selector" -}}
app.kubernetes.io/name: kerf
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kerf.labels" -}}
{{ include "kerf.selector" . }}
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The settings file: the `settings` value, with runtimeClassName and two switches folded in. */}}
{{- define "kerf.settings" -}}
{{- $section := "nvidia" }}
{{- range $key, $_ := .Values.settings }}
{{- if eq (lower $key) "nvidia" }}{{ $section = $key }}{{ end }}
{{- end }}
{{- $all := mergeOverwrite (dict $section (dict)) (deepCopy .Values.settings) }}
{{- if and .Values.runtimeClassName (not (include "kerf.setting" (list . "runtimeClassName"))) }}
{{- /* HAMi's file has the key, with no value. */}}
{{- $keys := dict "runtimeClassName" .Values.runtimeClassName }}
{{- range $key, $value := get $all $section | default dict }}
{{- if ne (lower $key) "runtimeclassname" }}{{ $_ := set $keys $key $value }}{{ end }}
{{- end }}
{{- $_ := set $all $section $keys }}
{{- end }}
{{- if include "kerf.setting" (list . "dra") }}
{{- fail "settings: use the value dra.enabled in place of the setting dra, which is not enough by itself" }}
{{- end }}
{{- if include "kerf.servesClaims" . }}
{{- $_ := set $all $section (merge (dict "dra" true) (get $all $section | default dict)) }}
{{- end }}
{{- if include "kerf.setting" (list . "autoscale") }}
{{- fail "settings: use the value autoscale.enabled in place of the setting autoscale, which is not enough by itself" }}
{{- end }}
{{- if include "kerf.asksForNodes" . }}
{{- $_ := set $all $section (merge (dict "autoscale" true) (get $all $section | default dict)) }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{- define "kerf.podMetadata" -}}
labels:
  {{- include "kerf.labels" . | nindent 2 }}
annotations:
  checksum/settings: {{ include "kerf.settings" (first .) | sha256sum }}
  {{- if eq (last .) "control" }}
  checksum/crds: {{ include "kerf.crds" (first .) | sha256sum }}
  {{- end }}
  {{- with (index (first .).Values (last .)).podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Ends inside `volumes`, so that the caller can add its own. */}}
{{- define "kerf.podSpec" -}}
{{- $values := index (first .).Values (last .) -}}
serviceAccountName: kerf-{{ last . }}
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
priorityClassName: {{ quote $values.priorityClassName }}
nodeSelector: {{ toJson $values.nodeSelector }}
{{- $heldRoom := dict "key" "status-taint.cluster-autoscaler.kubernetes.io/kerf-held-room" "operator" "Exists" "effect" "NoSchedule" }}
tolerations: {{ append ($values.tolerations | default list) $heldRoom | toJson }}
affinity: {{ toJson $values.affinity }}
volumes:
  - name: settings
    configMap: {name: kerf-settings}
  {{- range $values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* What every container of kerf's image has. Ends inside `volumeMounts`. */}}
{{- define "kerf.container" -}}
{{- $ := first . }}
{{- $values := index $.Values (last .) -}}
image: {{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson $values.resources }}
volumeMounts:
  - {name: settings, mountPath: /etc/kerf, readOnly: true}
  {{- range $values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "kerf.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{- define "kerf.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ KEY), and gives that setting. Like kerf itself, it matches keys in any case. */}}
{{- define "kerf.setting" -}}
{{- range $section, $keys := (first .).Values.settings }}
{{- if eq (lower $section) "nvidia" }}
{{- range $key, $value := $keys }}
{{- if and (eq (lower $key) (lower (last $))) (not (kindIs "invalid" $value)) }}
{{- toString $value | trim }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The setting otherSchedulerNames, as a JSON list. It may be given as a list or with commas. */}}
{{- define "kerf.otherSchedulerNames" -}}
{{- $names := regexFindAll "[^][,[:space:]]+" (include "kerf.setting" (list . "otherSchedulerNames")) -1 }}
{{- if has "default-scheduler" $names }}
{{- fail "otherSchedulerNames: default-scheduler is Kubernetes' own, and places kerf's pods. Leave it out" }}
{{- end }}
{{- toJson ($names | default list) }}
{{- end }}

{{/* The names of the resources of a share, as a JSON list. */}}
{{- define "kerf.resourceNames" -}}
{{- $names := list }}
{{- range $key, $usual := dict "Count" "gpu" "Memory" "gpumem" "MemoryPercentage" "gpumem-percentage" "Core" "gpucores" "Priority" "priority" }}
{{- $given := include "kerf.setting" (list $ (print "resource" $key "Name")) }}
{{- $names = append $names ($given | default (print "nvidia.com/" $usual)) }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* A CEL expression: does the pod ask for anything that kerf must see to? */}}
{{- define "kerf.asksForGPU" -}}
(object.spec.?schedulerName.orValue("") in {{ include "kerf.otherSchedulerNames" . | fromJsonArray | concat (list "hami-scheduler" "nos-scheduler") | toJson }} ||
  (has(object.spec.resourceClaims) && object.spec.?schedulerName.orValue("") == "kerf-scheduler") ||
  (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
  {{ include "kerf.resourceNames" . }}.exists(name,
    name in c.?resources.?limits.orValue({}) || name in c.?resources.?requests.orValue({})))
{{- range include "kerf.features" (list . "pods") | fromYamlArray }} ||
  {{ . }}
{{- end }})
{{- end }}

{{/* The annotations that only kerf may put on a pod, as a JSON list. */}}
{{- define "kerf.bookingKeys" -}}
["hami.io/vgpu-devices-allocated", "hami.io/vgpu-node", "kerf.io/devices-allocated", "kerf.io/loan"]
{{- end }}

{{/* Takes a regular expression, and gives CEL: does a container ask for such a resource? */}}
{{- define "kerf.limitsMatch" -}}
(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits, c.?resources.?requests].exists(side, side.orValue({}).exists(name, name.matches('{{ . }}'))))
{{- end }}

{{/*
Takes (list $ SLOT), and gives the list items that the enabled features have for that slot. Each
feature answers in the template "kerf.NAME" of its own file. The slots are COMPONENT.ClusterRole,
.Role, .args, .env, .volumes and .mounts; kube-scheduler.flags; view and edit, for tenants' rules;
mutating and validating, for webhooks; and pods, for CEL expressions that send a new pod to the
webhook that must not be missed.
*/}}
{{- define "kerf.features" -}}
{{- range $name := list "slices" "lending" "fabric" "intel" "budgets" "gangs" "usage" "queries" "resize" }}
{{- if include "kerf.isOn" (list (first $) $name) }}
{{- with include (print "kerf." $name) $ | trim }}
{{ . }}
{{- end }}
{{- else if hasSuffix ".args" (last $) }}
- --without={{ $name }}
{{- end }}
{{- end }}
{{- if include "kerf.asksForNodes" (first .) }}
{{- with include "kerf.autoscale" . | trim }}
{{ . }}
{{- end }}
{{- end }}
{{- if include "kerf.servesClaims" (first .) }}
{{- with include "kerf.dra" . | trim }}
{{ . }}
{{- end }}
{{- end }}
{{- end }}

{{/*
With --reuse-values, Helm gives the chart the defaults of the installed version, in which a newer
value is missing. So each template that reads a newer value supplies its default too.
*/}}
{{- define "kerf.webhookPort" -}}
{{ .Values.webhook.port | default 9443 | int }}
{{- end }}

{{/* Takes (list $ FEATURE). Not empty if the feature is enabled, as each is by default. */}}
{{- define "kerf.isOn" -}}
{{- if dig "enabled" true (index (first .).Values (last .) | default dict) }}true{{ end }}
{{- end }}

{{/* The securityContext of a pod that needs no privilege. OpenShift assigns the user itself. */}}
{{- define "kerf.nonRoot" -}}
securityContext:
  runAsNonRoot: true
  {{- if not .Values.openshift }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes a name, and gives the rule that lets an account use that SecurityContextConstraints. */}}
{{- define "kerf.useSCC" -}}
{apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ . }}], verbs: [use]}
{{- end }}

{{/*
kube-scheduler must not be newer than the API server. With no cluster to ask and no --kube-version,
Helm reports the version of its own Kubernetes library, which says nothing about the cluster.
*/}}
{{- define "kerf.schedulerImage" -}}
{{- if .Values.kubeScheduler.image }}
{{- .Values.kubeScheduler.image }}
{{- else }}
{{- $given := .Capabilities.KubeVersion.Version }}
{{- $helm := toJson .Capabilities.HelmVersion | fromJson }}
{{- /* Helm 4 names its library's version. Helm 3.N has that of Kubernetes 1.(N+15). */}}
{{- $library := $helm.kube_client_version | default (print "v1." (add (semver $helm.version).Minor 15)) }}
{{- /* Only a real cluster's list has kinds in it. Argo CD passes that list on. */}}
{{- $hasCluster := .Capabilities.APIVersions.Has "apps/v1/Deployment" }}
{{- if and (not $hasCluster) (eq $given (print $library ".0")) }}
{{- fail (printf "the cluster's version is unknown, and kerf's kube-scheduler must match it: %s is Helm's own default. Pass --kube-version with the server version that `kubectl version` prints. If that is %s, set kubeScheduler.image=registry.k8s.io/kube-scheduler:%s" $given $given $given) }}
{{- end }}
{{- /* A provider's suffix, as in v1.34.1-eks-3025e55, is not part of the upstream image's tag. */}}
{{- $version := semver $given }}
{{- printf "registry.k8s.io/kube-scheduler:v%d.%d.%d" $version.Major $version.Minor $version.Patch }}
{{- end }}
{{- end }}

{{/*
Server-side apply compares a policy's matchConstraints, like a webhook's rules, as one value. So the
chart spells out the API server's defaults in them, or a second tool would see a conflict.
*/}}
{{- define "kerf.matchDefaults" -}}
matchPolicy: Equivalent
namespaceSelector: {}
objectSelector: {}
{{- end }}
