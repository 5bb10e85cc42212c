apiVersion: v1
kind: Namespace
metadata:
  name: perfleet
  labels:
    # No stricter level allows the agent's hostPID and capabilities.
    pod-security.kubernetes.io/enforce: privileged
