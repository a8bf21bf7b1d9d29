# For a trial on Kind, after `kind load docker-image spacebox:dev`.
image:
  repository: spacebox
  tag: dev
  pullPolicy: Never

settings:
  SPACE_RUNTIMES: gvisor

control:
  replicas: 1
  resources:
    requests: {cpu: 100m}

reservations:
  cpuOvercommit: 10

service:
  type: NodePort
  apiNodePort: 30080
  dataPlaneNodePort: 30090
