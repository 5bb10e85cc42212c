apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: perfleet-collector
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: perfleet-collector
