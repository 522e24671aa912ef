# Build it from docs/deploy/Dockerfile, and push it to your registry.
image: ""
imagePullSecrets: []

# Pod N is node N, and the first three are the seeds.
# Before you lower this, run `ringmill cluster drain` and `remove` for the last nodes.
replicas: 3

auth:
  # With false, anyone who can reach a pod can read, write and delete everything.
  enabled: true
  # A Secret with the keys admin-password and cluster-secret. If empty, the chart creates one.
  # Set it if you use `helm template` or Argo CD, which would create new values each time.
  existingSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. It turns on TLS on every port.
  # The certificate must name *.RELEASE-nodes.NAMESPACE.svc, RELEASE.NAMESPACE.svc and the external hosts.
  secretName: ""

# A Service for each pod, for clients outside Kubernetes. It needs auth and TLS.
external:
  # The name at which clients reach a node's Service, such as kafka-{id}.example.com.
  host: ""
  port: 9094
  # {id} is replaced in the values here too.
  annotations: {}

storage:
  size: 100Gi
  className: ""

# The broker runs a shard for each CPU of the limit, and uses a quarter of the memory unless `memory` is set.
resources:
  requests: {cpu: 2, memory: 4Gi}
  limits: {cpu: 2, memory: 4Gi}

# RuntimeDefault blocks io_uring, so the broker uses epoll.
# For io_uring, install docs/deploy/seccomp.json on the machines, and name it as a Localhost profile.
seccompProfile:
  type: RuntimeDefault

# Any other broker settings, such as `num.partitions: 6`. Write a list as one text, with commas.
settings: {}

# By default, each pod needs a machine of its own.
antiAffinity: true
nodeSelector: {}
tolerations: []
podAnnotations: {}
priorityClassName: ""
