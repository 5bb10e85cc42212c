{{/* A map as lines of the agent's INI file, which has two kinds of quotes and no escapes. */}}
{{- define "perfleet.iniLines" -}}
{{- range $key, $values := . }}
{{- range $value := kindIs "slice" $values | ternary $values (list $values) }}
{{- $text := include "perfleet.text" $value }}
{{- if regexMatch "^[^\"'#;\\s]+$" $text }}
{{ $key }} = {{ $text }}
{{- else if not (contains "\"" $text) }}
{{ $key }} = "{{ $text }}"
{{- else if not (contains "'" $text) }}
{{ $key }} = '{{ $text }}'
{{- else }}
{{- fail (printf "the agent's %s cannot hold both kinds of quotes" $key) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "perfleet.agentIni" -}}
{{- $agent := .Values.agent -}}
{{- $own := dict "token-file" "/run/secrets/perfleet/agent-token" "spool" "/var/lib/perfleet-agent/spool" -}}
{{- include "perfleet.reserve" (list "agent.settings" $agent.settings (list "collector" "token-file" "ca-file" "spool" "host" "config" "kubernetes")) -}}
{{- if not (or $agent.collectors .Values.collector.enabled) -}}
{{- fail "without the chart's collector, agent.collectors must list the URL of another" -}}
{{- end -}}
{{- $_ := set $own "collector" ($agent.collectors | default (printf "http://%s:7171" (include "perfleet.name" (list . "collector")))) -}}
{{- if $agent.caCertificate }}{{ $_ := set $own "ca-file" "/etc/perfleet/ca.pem" }}{{ end -}}
{{- if not $agent.watchPods }}{{ $_ := set $own "kubernetes" "no" }}{{ end -}}
{{- if not (pick ($agent.settings | default dict) "all-cpus" "cpu" "cgroup" "pid") }}{{ $_ := set $own "all-cpus" "yes" }}{{ end -}}
[agent]
{{- include "perfleet.iniLines" $own }}
{{- include "perfleet.iniLines" $agent.settings }}
{{- with $agent.labels }}
[labels]
{{- include "perfleet.iniLines" . }}
{{- end }}
{{- range $name, $group := $agent.groups }}
[group-{{ $name }}]
{{- include "perfleet.iniLines" $group }}
{{- end }}
{{ end }}

{{/* 90% of the volume, which leaves room for the file system's reserve. */}}
{{- define "perfleet.maxDisk" -}}
{{- $unit := get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[MGT]i" .) -}}
{{- $size := div (mul (regexFind "[0-9]+" . | atoi) $unit 9) 10 -}}
{{ if mod $size 1024 }}{{ $size }}M{{ else }}{{ div $size 1024 }}G{{ end }}
{{- end }}

{{/* As items of a list. Kubernetes expands $(NAME) in an argument, and reads $$ as $. */}}
{{- define "perfleet.collectorArguments" -}}
{{- $fleet := .fleet -}}
{{- include "perfleet.reserve" (list "collector.settings" .settings (list "data" "listen" "tokens" "catalog" "objects" "no-auth" "config")) -}}
{{- $settings := deepCopy (.settings | default dict) -}}
{{- if $fleet.enabled -}}
  {{- if regexMatch "^[^/]*//[^/@]*:[^/@]*@|[?&]password=" ($fleet.catalog | default "") -}}
    {{- fail "collector.fleet.catalog shows a password; put it in collector.fleet.existingSecret as PGPASSWORD" -}}
  {{- end -}}
  {{- $_ := set $settings "catalog" (required "a fleet needs collector.fleet.catalog" $fleet.catalog) -}}
  {{- $_ := set $settings "objects" (required "a fleet needs collector.fleet.objects" $fleet.objects) -}}
{{- else if or $fleet.catalog $fleet.objects -}}
  {{- fail "collector.fleet.catalog and objects need collector.fleet.enabled" -}}
{{- else if not (hasKey $settings "max-disk") -}}
  {{- $_ := set $settings "max-disk" (include "perfleet.maxDisk" .volume.size) -}}
{{- end -}}
- --data=/var/lib/perfleet-collector/data
- --listen=0.0.0.0:7171
- --tokens=/run/secrets/perfleet/tokens
{{- range $key, $values := $settings }}
{{- range $value := kindIs "slice" $values | ternary $values (list $values) }}
{{- if not (kindIs "bool" $value) }}
- {{ printf "--%s=%s" $key (include "perfleet.text" $value) | replace "$" "$$" | toJson }}
{{- else if $value }}
- {{ print "--" $key | toJson }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
