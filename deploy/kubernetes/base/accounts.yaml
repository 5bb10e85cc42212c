# It has no rights in the cluster. For IRSA, annotate it with eks.amazonaws.com/role-arn.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: perfleet-collector
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: perfleet-agent
automountServiceAccountToken: false
---
# An agent asks only for the pods of its node, but RBAC has no rule that narrow.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: perfleet-agent
rules:
  - {apiGroups: [""], resources: [pods], verbs: [watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: perfleet-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: perfleet-agent}
subjects:
  - {kind: ServiceAccount, name: perfleet-agent}
