# `trimtab gate` budgets, by [[NAMESPACE/]WORKLOAD/]CONTAINER. Each bounds the 99th percentile.
coredns:
  cpuConstraint: 50m
  memoryConstraint: 64Mi
coredns/coredns:
  totalMemoryConstraint: 128Mi # all replicas together
kube-proxy:
  cpuConstraint: 0.1 # cores
  memoryConstraint: 62914560 # bytes
kube-apiserver:
  cpuConstraint: {{AddFloat 0.5 (MultiplyFloat .Nodes 0.02)}}
  memoryConstraint: {{AddInt 512 (MultiplyInt .Nodes 8)}}Mi
