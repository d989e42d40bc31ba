{{/* Takes (list $ VALUE VARIABLE). Gives the value, or else the operator's variable in control.extraEnv. */}}
{{- define "kerf.fabricSetting" }}
{{- $value := index . 1 }}
{{- $variable := last . }}
{{- range (first .).Values.control.extraEnv }}
{{- if and (not $value) (eq .name $variable) }}
{{- $value = .value | default "valueFrom" }}
{{- end }}
{{- end }}
{{- $value | default "" }}
{{- end }}

{{/* Not empty if control talks to FTI. A variable that comes from elsewhere may say so. */}}
{{- define "kerf.usesFTI" }}
{{- $provider := include "kerf.fabricSetting" (list . .Values.fabric.provider "CDI_PROVIDER_TYPE") }}
{{- if has (lower $provider) (list "fti_cdi" "valuefrom") }}
{{- include "kerf.fabricSetting" (list . (dig "fti" "api" "" .Values.fabric) "FTI_CDI_API_TYPE") }}
{{- end }}
{{- end }}

{{- define "kerf.fabric" }}
{{- $fabric := (first .).Values.fabric }}
{{- $slot := last . }}

{{- if eq $slot "control.ClusterRole" }}
- apiGroups: [cro.hpsys.ibm.ie.com]
  resources: [composabilityrequests, composableresources]
  verbs: [list, watch]
- apiGroups: [cro.hpsys.ibm.ie.com]
  resources: [composabilityrequests/status, composableresources/status]
  verbs: [patch]
{{- /* The existing operator's variable configures a fabric too. */}}
{{- if or $fabric.provider (contains "\"CDI_PROVIDER_TYPE\"" (toJson (first .).Values.control.extraEnv)) }}
- {apiGroups: [cro.hpsys.ibm.ie.com], resources: [composabilityrequests], verbs: [patch, delete]}
- {apiGroups: [cro.hpsys.ibm.ie.com], resources: [composableresources], verbs: [create, patch, delete]}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- $variables := dict }}
{{- range (first .).Values.control.extraEnv }}
{{- $_ := set $variables .name (dig "value" "DRA" .) }}
{{- end }}
{{- if eq (or $fabric.resourceType $variables.DEVICE_RESOURCE_TYPE "") "DRA" }}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch, create, delete]}
{{- end }}
{{- end }}
{{- $provider := include "kerf.fabricSetting" (list (first .) $fabric.provider "CDI_PROVIDER_TYPE") }}
{{- if has (lower $provider) (list "fti_cdi" "nec" "valuefrom") }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if include "kerf.usesFTI" (first .) }}
- {apiGroups: [machine.openshift.io], resources: [machines], verbs: [get]}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [metal3machines], verbs: [get]}
- {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [get]}
{{- end }}

{{- else if eq $slot "control.args" }}
{{- range $flag, $value := dict "provider" $fabric.provider "endpoint" $fabric.endpoint "resource-type" $fabric.resourceType "pool-nodes" $fabric.pool.nodeLabel }}
{{- if $value }}
- {{ printf "--fabric-%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range $flag, $value := $fabric.fti }}
{{- if $value }}
- {{ printf "--fabric-fti-%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- with dig "nec" "layoutApplyPort" 0 $fabric }}
- --fabric-nec-layout-port={{ int64 . }}
{{- end }}
{{- with dig "nec" "configurationManagerPort" 0 $fabric }}
- --fabric-nec-configuration-port={{ int64 . }}
{{- end }}
- --fabric-timeout={{ int64 $fabric.timeoutSeconds }}
- --fabric-pool-idle={{ int64 $fabric.pool.idleSeconds }}
{{- if $fabric.secret }}
- --fabric-secret-dir=/etc/kerf-fabric
{{- else if eq (lower $fabric.provider) "redfish" }}
{{- fail "fabric.secret: Redfish needs a Secret with username and password" }}
{{- end }}
{{- range $fabric.pool.cards }}
{{- if not (and .model .memory (hasKey . "max")) }}
{{- fail "fabric.pool.cards: each needs model, memory (MiB) and max" }}
{{- end }}
- {{ printf "--fabric-pool=%s,%d,%d" .model (int64 .memory) (int64 .max) | quote }}
{{- end }}

{{- else if and (eq $slot "control.volumes") $fabric.secret }}
{{- /* Optional, so that a Secret that is missing stops the fabric alone. */}}
- name: fabric
  secret: {secretName: {{ quote $fabric.secret }}, optional: true}

{{- else if and (eq $slot "control.mounts") $fabric.secret }}
- {name: fabric, mountPath: /etc/kerf-fabric, readOnly: true}

{{- else if eq $slot "validating" }}
- name: composability-requests.kerf.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig:
    service: {name: kerf-control, namespace: {{ (first .).Release.Namespace }}, path: /validate}
  # Only the second generation is cluster-scoped.
  rules:
    - apiGroups: [cro.hpsys.ibm.ie.com]
      apiVersions: [v1alpha1]
      resources: [composabilityrequests]
      operations: [CREATE, UPDATE]
      scope: Cluster
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || object.?spec != oldObject.?spec
{{- end }}
{{- end }}
