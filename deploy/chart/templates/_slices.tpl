{{- define "kerf.slices" }}
{{- $slot := last . }}
{{- $values := (first .).Values }}
{{- $mps := $values.slices.mpsDir | default "/run/kerf/mps" | quote }}
{{- if eq $slot "pods" }}
- {{ include "kerf.limitsMatch" "^nvidia[.]com/(mig-.+|gpu-[0-9]+gb)$" | quote }}
{{- else if eq $slot "control.ClusterRole" }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- else if eq $slot "agent.args" }}
- --mps-dir
- {{ $mps }}
{{- else if and (eq $slot "agent.env") $values.runtimeClassName }}
- {name: NVIDIA_MIG_CONFIG_DEVICES, value: all}
- {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
{{- else if eq $slot "agent.volumes" }}
- name: mps
  hostPath: {path: {{ $mps }}, type: DirectoryOrCreate}
{{- else if eq $slot "agent.mounts" }}
# The agent mounts a tmpfs here for each MPS daemon, and the daemon's clients mount from that.
- {name: mps, mountPath: {{ $mps }}, mountPropagation: Bidirectional}
{{- end }}
{{- end }}
