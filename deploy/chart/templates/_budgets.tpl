{{/* The API groups and the plurals of the quotas, as the two keys of a rule. */}}
{{- define "kerf.budgets.resources" -}}
apiGroups: [nos.nebuly.com, scheduling.x-k8s.io, scheduling.sigs.k8s.io], resources: [elasticquotas{{ . }}, compositeelasticquotas{{ . }}]
{{- end }}

{{- define "kerf.budgets" }}
{{- $slot := last . }}
{{- if eq $slot "control.ClusterRole" }}
- { {{- include "kerf.budgets.resources" "" }}, verbs: [list, watch]}
- { {{- include "kerf.budgets.resources" "/status" }}, verbs: [patch]}
# Koordinator's own CRD has no status subresource.
- {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [patch]}
# For a borrower whose disruption budget has put off the taking back for too long.
- {apiGroups: [""], resources: [pods], verbs: [delete]}

{{- else if eq $slot "view" }}
- { {{- include "kerf.budgets.resources" "" }}, verbs: [get, list, watch]}

{{- else if eq $slot "validating" }}
- name: budgets.kerf.io
  {{- include "kerf.specWebhook" (list (first .) (include "kerf.budgets.resources" "")) | nindent 2 }}
{{- end }}
{{- end }}
