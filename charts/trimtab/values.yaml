# docs/operator.md explains these. With the defaults, trimtab only publishes Recommendations.

image:
  # Required. No image is published: build the project's Dockerfile, and push it to your registry.
  repository: ""
  # Default: the chart's appVersion. `TAG@sha256:...` pins a digest.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A second replica is a standby.
replicas: 1
# The time between sizing passes.
interval: 15m
# How much history to read. Default: as for `trimtab recommend`.
history: ""

# These grant RBAC permissions: none, report or act. The ClusterPolicy then turns each feature on.
rebalance:
  allow: none
pressure:
  allow: none

# Grants permission to resize pods, and installs the webhook. Policies then turn it on.
automation:
  enabled: false
  webhook:
    # Use 1 or 2. While none runs, new pods keep their templates' sizes.
    replicas: 2
    # The port of the webhook's pods. The control plane must be able to reach it.
    port: 9443
    # On a busy node it gets no more CPU than this, which is enough for 100 new pods a second.
    resources:
      requests: {cpu: 200m, memory: 128Mi}
      limits: {memory: 512Mi}

# The spec of the ClusterPolicy. If empty, the chart makes none and you may write your own.
clusterPolicy: {}

prometheus:
  # A URL, or NAMESPACE/SERVICE:PORT. Default: search the Services, and record usage if none is found.
  address: ""
  # How to reach a Service. `proxy` goes through the API server, and is granted for that one Service.
  route: direct
  tenant: ""
  # Labels that pick this cluster in a metrics backend that holds several, such as {cluster: prod}.
  clusterLabels: {}
  # A Secret in the release's namespace, and which of its keys hold what. It needs `address`.
  existingSecret: ""
  secretKeys: {}
  #  token: token
  #  username: username
  #  password: password
  #  header: header  # lines of `Name: value`
  #  ca: ca.crt
  #  cert: tls.crt
  #  key: tls.key

openshift:
  # Leaves every pod's user and groups to the restricted SCC, in place of podSecurityContext's.
  enabled: false
  # Reads the built-in monitoring: sends the ServiceAccount's token to thanos-querier, and trusts
  # the service CA. Leave prometheus.address and prometheus.existingSecret empty.
  monitoring: false
  # With `monitoring`, binds the ClusterRole cluster-monitoring-view, which thanos-querier requires.
  bindMonitoringView: true

# Where rebalancing, and recording without Prometheus, read live usage: metrics-api or kubelets.
source: metrics-api

# Kubelets are read directly for `source: kubelets` and for disk pressure. By default, the
# cluster's CA must have signed their certificates.
kubelets:
  # A ConfigMap in the release's namespace, with another CA under `ca.crt`.
  caConfigMap: ""
  # Skips that check. Whoever answers at a node's address then gets the operator's token.
  insecureTls: false

# Holds the cache and, without Prometheus, the only copy of the history.
persistence:
  # If false, an emptyDir, which is lost with the pod.
  enabled: true
  size: 10Gi
  # Default: the cluster's. SQLite does not work over NFS.
  storageClass: ""

# An Indexed Job of `trimtab recommend --shard`.
shards:
  # The number of shards. With 0 there is no Job.
  count: 0
  # Where the history ends, in RFC 3339. A new value makes a new Job. Default: each upgrade's time.
  at: ""
  parallelism: 4
  # A PVC that all shards can mount, for their reports. Default: they go to the pods' logs.
  existingClaim: ""
  extraArgs: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # Labels for all three, such as {release: kube-prometheus-stack}.
  labels: {}

rbac:
  # Lets the `view` role read trimtab's resources, and `edit` write Policies.
  aggregate: true
  # Limits the operator's writes further than RBAC can. Without it, the chart does not let the
  # operator create pods as a dry run, which rebalancing and automation must do before they evict.
  admissionPolicy: true
  # Lets the operator and the shards get ConfigMaps in every namespace, to find the heap settings
  # of JVM, Go and Node.js containers whose variables come from one.
  readConfigMaps: false
  # The groups that may read the cluster's pause, and so are bound by it. Name your users' groups
  # here if the cluster forbids bindings to this one.
  pauseReaders: ["system:authenticated"]

serviceAccount:
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 512Mi}
  limits: {memory: 2Gi}
# More flags of `trimtab operator`.
extraArgs: []
# More environment variables for the operator and the shards.
extraEnv: []

# The rest is for every pod.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
