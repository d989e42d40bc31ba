{{- define "kerf.dra.agent" }}
{{- $kubelet := (first .).Values.kubeletDir }}
{{- $slot := last . }}
{{- if eq $slot "agent.ClusterRole" }}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, patch, delete]}
{{- else if eq $slot "agent.volumes" }}
- name: plugins-registry
  hostPath: {path: {{ print $kubelet "/plugins_registry" | quote }}, type: Directory}
- name: claims
  hostPath: {path: {{ print $kubelet "/plugins/gpu.nvidia.com" | quote }}, type: DirectoryOrCreate}
{{- else if eq $slot "agent.mounts" }}
- {name: plugins-registry, mountPath: /var/lib/kubelet/plugins_registry}
- {name: claims, mountPath: /var/lib/kubelet/plugins/gpu.nvidia.com}
{{- end }}
{{- end }}
