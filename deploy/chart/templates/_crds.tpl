{{/*
kerf's kinds belong to other projects too, so no render contains a CRD: whatever applies a render
would overwrite that project's CRD, and later delete it with all its objects. The definitions go in
a ConfigMap, from which `kerf crds` creates those that are absent.

Each feature's template "kerf.NAME.crds" takes (list $ FABRIC_GENERATION), and gives a list.
*/}}

{{/* The CRDs of the enabled features, as JSON, by name. */}}
{{- define "kerf.crds" -}}
{{- $crds := dict }}
{{- range $feature := list "lending" "fabric" "intel" "budgets" "gangs" "queries" }}
{{- if include "kerf.isOn" (list $ $feature) }}
{{- range include (print "kerf." $feature ".crds") (list $ $.Values.fabric.generation) | fromYamlArray }}
{{- $_ := set $crds .metadata.name . }}
{{- end }}
{{- end }}
{{- end }}
{{- if include "kerf.isOn" (list $ "lending") }}
{{- with include "kerf.lending.topologyCRD" $ | fromYaml }}{{ $_ := set $crds .metadata.name . }}{{ end }}
{{- end }}
{{- toJson $crds }}
{{- end }}

{{/* The feature of each CRD that the first released chart could list, as JSON, by the CRD's name. */}}
{{- define "kerf.crdFeatures" -}}
{{- $features := dict }}
{{- range $feature := list "lending" "fabric" "intel" }}
{{- /* The fabric's second generation has the first one's name too. */}}
{{- range include (print "kerf." $feature ".crds") (list $ 2) | fromYamlArray }}
{{- $_ := set $features .metadata.name $feature }}
{{- end }}
{{- end }}
{{- toJson $features }}
{{- end }}

{{/* Not empty if control's pod is to create CRDs. */}}
{{- define "kerf.installsCRDs" -}}
{{- $wanted := dig "install" true (.Values.crds | default dict) }}
{{- if and $wanted (include "kerf.crds" . | fromJson) }}true{{ end }}
{{- end }}
