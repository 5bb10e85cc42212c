# Three collectors on a PostgreSQL and an S3 bucket of yours. See docs/guide/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: perfleet
resources:
  - ../base
  - disruption-budget.yaml
patches:
  - path: collector.yaml
  - path: no-volume.yaml
