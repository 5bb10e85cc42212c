{{/*
Values reach the manifests only through toJson, toYaml, quote or b64enc, and never through tpl, so
they stay text. A part is "agent" or "collector", and (list $ PART) is the argument for one.
*/}}

{{/* The start of every name. A Service's must begin with a letter, and has no dots. */}}
{{- define "perfleet.prefix" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (hasPrefix "perfleet" $name) }}{{ $name = print "perfleet-" $name }}{{ end -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "perfleet.name" -}}
{{ include "perfleet.prefix" (first .) }}-{{ last . }}
{{- end }}

{{- define "perfleet.selector" -}}
app.kubernetes.io/name: perfleet-{{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{- define "perfleet.metadata" -}}
name: {{ include "perfleet.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "perfleet.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{/* (list $ PART SETTINGS): a pod's metadata. A change of SETTINGS restarts the pod. */}}
{{- define "perfleet.podMetadata" -}}
{{- $values := get (first .).Values (index . 1) -}}
{{- $selector := include "perfleet.selector" (initial .) | fromYaml -}}
labels: {{ merge $selector ($values.podLabels | default dict) | toJson }}
annotations: {{ merge (dict "checksum/settings" (sha256sum (last .))) ($values.podAnnotations | default dict) | toJson }}
{{- end }}

{{/* The fields of a pod that both parts have. */}}
{{- define "perfleet.podFields" -}}
serviceAccountName: {{ include "perfleet.name" . }}
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (get (first .).Values (last .)) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "perfleet.containerFields" -}}
{{- $values := get (first .).Values (last .) -}}
image: {{ print $values.image.repository ":" ($values.image.tag | default (first .).Chart.AppVersion) | toJson }}
{{- with $values.image.pullPolicy }}
imagePullPolicy: {{ toJson . }}
{{- end }}
resources: {{ $values.resources | default dict | toJson }}
{{- end }}

{{/* A setting's value as text. Helm would print a million as 1e+06. */}}
{{- define "perfleet.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* (list WHERE SETTINGS KEYS): fails if SETTINGS has one of KEYS, which the chart sets itself. */}}
{{- define "perfleet.reserve" -}}
{{- range $key := last . }}
{{- if hasKey (index $ 1 | default dict) $key }}
{{- fail (printf "%s cannot have %s, which the chart sets from its other values" (first $) $key) }}
{{- end }}
{{- end }}
{{- end }}
