# An agent on every node, and one collector on a volume. See docs/guide/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: perfleet
resources:
  - namespace.yaml
  - accounts.yaml
  - agent.yaml
  - collector.yaml
# A change of the file renames the map, which restarts the agents.
configMapGenerator:
  - name: perfleet-agent
    files: [agent.ini]
# Set newName to where you pushed the images of deploy/container/Containerfile.
images:
  - name: perfleet-agent
    newName: localhost/perfleet-agent
    newTag: 0.1.0
  - name: perfleet-collector
    newName: localhost/perfleet-collector
    newTag: 0.1.0
