apiVersion: apps/v1
kind: Deployment
metadata:
  name: perfleet-collector
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      containers:
        - name: collector
          args:
            - --data=/var/lib/perfleet-collector/data
            - --listen=0.0.0.0:7171
            - --tokens=/run/secrets/perfleet/tokens
            - --catalog=$(CATALOG)
            - --objects=$(OBJECTS)
          # CATALOG, OBJECTS, PGPASSWORD and the AWS_* variables.
          envFrom:
            - secretRef:
                name: perfleet-storage
      volumes:
        # Only a cache and temporary files.
        - name: data
          persistentVolumeClaim: null
          emptyDir: {}
