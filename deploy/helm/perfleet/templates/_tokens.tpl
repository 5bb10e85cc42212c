{{- define "perfleet.tokensSecret" -}}
{{ .Values.tokens.existingSecret | default (include "perfleet.name" (list . "tokens")) }}
{{- end }}

{{/*
The content of the chart's Secret, as JSON. A token that the cluster has already is kept. New ones
are remembered in the values, so that the Secret and the pods' checksums get the same.
*/}}
{{- define "perfleet.tokens" -}}
{{- if not (hasKey .Values "madeTokens") }}
  {{- $made := dict }}
  {{- if not .Values.tokens.existingSecret }}
    {{- $grants := dict "agent" (list "ingest") "read" (list "read") "control" (list "read,control") }}
    {{- if .Values.tokens.admin }}{{ $_ := set $grants "admin" (list "read,admin") }}{{ end }}
    {{- range $team, $selector := .Values.tokens.teams }}
      {{- $_ := set $grants (print "team-" $team) (list "read" $selector) }}
    {{- end }}
    {{- $old := (lookup "v1" "Secret" .Release.Namespace (include "perfleet.tokensSecret" .)).data | default dict }}
    {{- $file := "" }}
    {{- range $name, $grant := $grants }}
      {{- $key := print $name "-token" }}
      {{- $token := get $old $key | b64dec | trim | default (randAlphaNum 32) }}
      {{- $_ := set $made $key $token }}
      {{- $file = print $file (concat (list (print $name ":") (first $grant) $token) (rest $grant) | join " ") "\n" }}
    {{- end }}
    {{- $_ := set $made "tokens" $file }}
  {{- end }}
  {{- $_ := set .Values "madeTokens" $made }}
{{- end }}
{{- toJson .Values.madeTokens }}
{{- end }}
