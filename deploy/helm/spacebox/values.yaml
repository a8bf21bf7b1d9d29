# Required: a Secret in the release's namespace, with SPACE_DATABASE_URL, SPACE_BLOB_URL and
# SPACE_MASTER_KEY. Each of its keys becomes a variable of control, and none reaches a worker.
existingSecret: ""

image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # Else the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# SPACE_* variables, for control and workers alike.
settings: {}

control:
  replicas: 2
  settings: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  # For a cloud's workload identity, in place of keys in SPACE_BLOB_URL.
  serviceAccountAnnotations: {}

worker:
  settings: {}
  # Folders of the node. Changing `home` strands the sandboxes in the old one.
  home: /var/lib/spacebox
  cache: /var/cache/spacebox
  # Else the API's Service, by its name.
  controlUrl: ""
  # Of the worker and its gateway. Sandboxes count against their reservation pods.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # These two hold for reservation pods too.
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  maxUnavailable: 1

reservations:
  # Divides the CPU that a sandbox's pod requests.
  cpuOvercommit: 1
  # How long a create waits for its pod to get a node.
  scheduleSeconds: 120
  priorityClassName: ""

service:
  type: ClusterIP
  annotations: {}
  apiPort: 8080
  dataPlanePort: 8090
  # With the type NodePort. Else Kubernetes chooses.
  apiNodePort: null
  dataPlaneNodePort: null

ingress:
  enabled: false
  className: ""
  annotations: {}
  host: ""
  # Previews are served at *.DOMAIN.
  previewDomain: ""
  # Its certificate must cover both. Without one, the Ingress speaks plain HTTP.
  tlsSecret: ""

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the API, beside the workers. With none, everybody may.
  clients: []

admissionPolicy:
  # Holds control's account to reservation pods. Installing it takes cluster-wide rights.
  enabled: true
