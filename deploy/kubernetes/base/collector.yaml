apiVersion: apps/v1
kind: Deployment
metadata:
  name: perfleet-collector
spec:
  # A data directory serves one collector at a time. ../fleet runs several.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: perfleet-collector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: perfleet-collector
    spec:
      serviceAccountName: perfleet-collector
      automountServiceAccountToken: false
      enableServiceLinks: false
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
          image: perfleet-collector
          args:
            # Below the volume's top, where lost+found is.
            - --data=/var/lib/perfleet-collector/data
            - --listen=0.0.0.0:7171
            - --tokens=/run/secrets/perfleet/tokens
            - --max-disk=45G
          ports:
            - {name: http, containerPort: 7171}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "4", memory: 3Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Not /readyz: a restart does not mend the storage.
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
          persistentVolumeClaim:
            claimName: perfleet-collector
        - name: tokens
          secret:
            secretName: perfleet-tokens
            defaultMode: 0440
            items:
              - {key: tokens, path: tokens}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: perfleet-collector
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: v1
kind: Service
metadata:
  name: perfleet-collector
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: perfleet-collector
  ports:
    - {name: http, port: 7171, targetPort: http}
