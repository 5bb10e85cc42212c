$patch: delete
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: perfleet-collector
