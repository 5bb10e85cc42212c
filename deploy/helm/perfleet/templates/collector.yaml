{{- /* deploy/kubernetes/base/collector.yaml explains the pod. A test keeps the two alike. */}}
{{- if .Values.collector.enabled }}
{{- $part := list . "collector" }}
{{- $name := include "perfleet.name" $part }}
{{- $collector := .Values.collector }}
{{- $fleet := $collector.fleet }}
{{- $env := $collector.env | default list }}
{{- if and $fleet.enabled $fleet.region }}
{{- $env = prepend $env (dict "name" "AWS_REGION" "value" $fleet.region) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "perfleet.metadata" $part | nindent 2 }}
  {{- with $collector.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "perfleet.metadata" $part | nindent 2 }}
spec:
  {{- if $fleet.enabled }}
  replicas: {{ int $fleet.replicas }}
  # In full, so that a return to Recreate takes the whole of it away.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  replicas: 1
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels:
      {{- include "perfleet.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- /* A pod gets its IAM role when it is made. */}}
      {{- $settings := print (include "perfleet.tokens" .) (toJson $collector.serviceAccount) }}
      {{- include "perfleet.podMetadata" (append $part $settings) | nindent 6 }}
    spec:
      {{- include "perfleet.podFields" $part | nindent 6 }}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7171
        runAsGroup: 7171
        fsGroup: 7171
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: collector
          {{- include "perfleet.containerFields" $part | nindent 10 }}
          args:
            {{- include "perfleet.collectorArguments" $collector | nindent 12 }}
          {{- with $env }}
          env: {{ toJson . }}
          {{- end }}
          {{- if and $fleet.enabled $fleet.existingSecret }}
          envFrom:
            - secretRef:
                name: {{ toJson $fleet.existingSecret }}
          {{- end }}
          ports:
            - {name: http, containerPort: 7171}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/perfleet-collector}
            - {name: tokens, mountPath: /run/secrets/perfleet, readOnly: true}
      volumes:
        - name: data
          {{- if $fleet.enabled }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ $collector.volume.existingClaim | default $name | toJson }}
          {{- end }}
        - name: tokens
          secret:
            secretName: {{ include "perfleet.tokensSecret" . | toJson }}
            defaultMode: 0440
            items:
              - {key: tokens, path: tokens}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "perfleet.metadata" $part | nindent 2 }}
  {{- with $collector.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $collector.service.type | default "ClusterIP" | toJson }}
  selector:
    {{- include "perfleet.selector" $part | nindent 4 }}
  ports:
    - {name: http, port: 7171, targetPort: http}
{{- if $fleet.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "perfleet.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "perfleet.selector" $part | nindent 6 }}
{{- else if not $collector.volume.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "perfleet.metadata" $part | nindent 2 }}
  annotations:
    # The samples outlive an uninstall, and a change to a fleet.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $collector.volume.storageClassName }}
  storageClassName: {{ toJson . }}
  {{- end }}
  resources:
    requests:
      storage: {{ toJson $collector.volume.size }}
{{- end }}
{{- end }}
