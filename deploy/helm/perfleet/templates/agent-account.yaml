{{- if .Values.agent.enabled }}
{{- $account := include "perfleet.name" (list . "agent") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "perfleet.metadata" (list . "agent") | nindent 2 }}
automountServiceAccountToken: false
{{- if .Values.agent.watchPods }}
{{- /* These have no namespace, and releases in two namespaces may have one name. */}}
{{- $role := printf "%s:%s" $account .Release.Namespace | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
