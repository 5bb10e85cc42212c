{{- if .Values.tokens.existingSecret }}
{{- if or .Values.tokens.teams .Values.tokens.admin }}
{{- fail "tokens.teams and tokens.admin do not change tokens.existingSecret; add those tokens to its key tokens" }}
{{- end }}
{{- else if not .Values.collector.enabled }}
{{- fail "without the chart's collector, tokens.existingSecret must name a Secret with the key agent-token" }}
{{- else }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "perfleet.metadata" (list . "tokens") | nindent 2 }}
data:
  {{- range $key, $text := include "perfleet.tokens" . | fromJson }}
  {{ toJson $key }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
