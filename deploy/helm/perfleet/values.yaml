# docs/guide/kubernetes.md has examples.

imagePullSecrets: []

# The chart makes random tokens, and keeps them across upgrades.
tokens:
  # A Secret of yours instead. The collector reads its key "tokens", and the agents "agent-token".
  existingSecret: ""
  # Also make a token that may delete data.
  admin: false
  # A read token for each, which sees only what its selector picks:
  #   shop: '{namespace="shop"}'
  teams: {}

agent:
  enabled: true
  # Where you pushed the images of deploy/container/Containerfile. The tag is by default the chart's.
  image: {repository: localhost/perfleet-agent, tag: "", pullPolicy: ""}
  # The URLs of collectors outside this release.
  collectors: []
  # The authorities to trust for them, as PEM text. By default those of the image.
  caCertificate: ""
  # Takes the right to watch pods. Without it, a pod is known only by its uid.
  watchPods: true
  # Long flags of `perfleet-agent record --help`, such as `trace-offcpu: true`. A list repeats one.
  settings: {}
  # Events that share a speed, such as `cpu: {event: cpu-clock, frequency: 199}`.
  groups: {}
  # Labels of every host, such as `cluster: prod-eu`.
  labels: {}
  # On the node. By default /var/lib/perfleet-agent-pods/NAMESPACE/RELEASE.
  spoolPath: ""
  # The BPF maps count as the pod's memory.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {cpu: "1", memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  env: []

collector:
  enabled: true
  image: {repository: localhost/perfleet-collector, tag: "", pullPolicy: ""}
  # Long flags of `perfleet-collector --help`, such as `retain: 14d`. A list repeats one.
  settings: {}
  # Of a single collector, which fills it to 90%. It outlives the release.
  volume:
    size: 50Gi
    storageClassName: ""
    # A claim of yours instead. Give its size above.
    existingClaim: ""
  # Many collectors on a PostgreSQL and an S3 bucket of yours, in place of one on a volume.
  fleet:
    enabled: false
    replicas: 3
    # postgresql://USER@HOST/DATABASE
    catalog: ""
    # s3://BUCKET/PREFIX
    objects: ""
    region: ""
    # A Secret of variables: PGPASSWORD, and the AWS_* keys if the collectors have no IAM role.
    existingSecret: ""
  serviceAccount:
    # For IRSA, eks.amazonaws.com/role-arn.
    annotations: {}
  # It speaks plain HTTP on port 7171.
  service:
    type: ClusterIP
    annotations: {}
  # Keep the limit on memory above the setting "memory" by 512Mi, and 75Ki for each agent.
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {cpu: "4", memory: 3Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  env: []
