{{- /* deploy/kubernetes/base/agent.yaml explains the pod. A test keeps the two alike. */}}
{{- if .Values.agent.enabled }}
{{- $part := list . "agent" }}
{{- $agent := .Values.agent }}
{{- $files := dict "agent.ini" (include "perfleet.agentIni" .) }}
{{- with $agent.caCertificate }}{{ $_ := set $files "ca.pem" . }}{{ end }}
{{- $token := get (include "perfleet.tokens" . | fromJson) "agent-token" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "perfleet.metadata" $part | nindent 2 }}
data: {{ toJson $files }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "perfleet.metadata" $part | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "perfleet.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- include "perfleet.podMetadata" (append $part (print (toJson $files) $token)) | nindent 6 }}
    spec:
      {{- include "perfleet.podFields" $part | nindent 6 }}
      hostPID: true
      automountServiceAccountToken: {{ not (not $agent.watchPods) }}
      containers:
        - name: agent
          {{- include "perfleet.containerFields" $part | nindent 10 }}
          args: [record, --config=/etc/perfleet/agent.ini, --host=$(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- range $agent.env }}
            - {{ toJson . }}
            {{- end }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, LEASE, IPC_LOCK]
            seccompProfile:
              type: RuntimeDefault
            appArmorProfile:
              type: Unconfined
          startupProbe:
            exec:
              command: [perfleet-agent, check, --config=/etc/perfleet/agent.ini, --kubernetes=no]
            timeoutSeconds: 10
          livenessProbe:
            exec:
              command: [sh, -c, 'find /var/lib/perfleet-agent/spool -maxdepth 0 -mmin -5 | grep -q .']
            periodSeconds: 60
            timeoutSeconds: 10
          volumeMounts:
            - {name: settings, mountPath: /etc/perfleet, readOnly: true}
            - {name: token, mountPath: /run/secrets/perfleet, readOnly: true}
            - {name: spool, mountPath: /var/lib/perfleet-agent}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
      volumes:
        - name: settings
          configMap:
            name: {{ include "perfleet.name" $part }}
        - name: token
          secret:
            secretName: {{ include "perfleet.tokensSecret" . | toJson }}
            items:
              - {key: agent-token, path: agent-token}
        # Of this release alone, since an agent sends whatever it finds in its spool.
        - name: spool
          hostPath:
            path: {{ $agent.spoolPath | default (printf "/var/lib/perfleet-agent-pods/%s/%s" .Release.Namespace .Release.Name) | toJson }}
            type: DirectoryOrCreate
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
{{- end }}
