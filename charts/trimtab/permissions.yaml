# Lists every RBAC rule that the chart grants, by feature and then by scope: `cluster`
# or `release`, the chart's own namespace. docs/permissions.md gives the reasons, and
# a test compares the two. templates/_rbac.tpl says which features are on. LEASE stands for the
# Lease's name, and WEBHOOK for that of the webhook's Secret.
read:
  cluster:
    - {apiGroups: [""], resources: [pods, replicationcontrollers, namespaces, nodes], verbs: [get, list, watch]}
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [get, list, watch]}
    - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list, watch]}
    - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
    - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
    - {apiGroups: [""], resources: [services], verbs: [get, list]}
operate:
  cluster:
    - {apiGroups: [trimtab.dev], resources: [policies, clusterpolicies], verbs: [list, watch]}
    - {apiGroups: [trimtab.dev], resources: [policies/status, clusterpolicies/status], verbs: [patch]}
    - {apiGroups: [trimtab.dev], resources: [recommendations], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
  release:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [LEASE], verbs: [get, update]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
config-maps:
  cluster:
    - {apiGroups: [""], resources: [configmaps], verbs: [get]}
kubelets:
  cluster:
    - {apiGroups: [""], resources: [nodes/stats], verbs: [get]}
rebalance-report:
  cluster:
    - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-rebalance], verbs: [get]}
pressure-report:
  cluster:
    - {apiGroups: [""], resources: [events], verbs: [list]}
guard:
  cluster:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-pause, trimtab-ledger, trimtab-taints, trimtab-rebalance], verbs: [get]}
    - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
  release:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, delete]}
dry-run:
  cluster:
    - {apiGroups: [""], resources: [pods], verbs: [create]}
pressure:
  cluster:
    - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
automation:
  cluster:
    - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [list]}
    - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
webhook:
  cluster:
    - {apiGroups: [trimtab.dev], resources: [policies, clusterpolicies, recommendations], verbs: [list, watch]}
    - {apiGroups: [""], resources: [namespaces, replicationcontrollers, limitranges, resourcequotas], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [list, watch]}
    - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
    - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
    - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-pause, trimtab-cluster-pause], verbs: [list, watch]}
    - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [zz-WEBHOOK], verbs: [get, list, watch]}
  release:
    - {apiGroups: [""], resources: [secrets], resourceNames: [WEBHOOK], verbs: [get, list, watch]}
certificate:
  cluster:
    - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [zz-WEBHOOK], verbs: [patch]}
  release:
    - {apiGroups: [""], resources: [secrets], resourceNames: [WEBHOOK], verbs: [patch]}
uninstall:
  cluster:
    - {apiGroups: [""], resources: [events], verbs: [create]}
  release:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [LEASE], verbs: [get, update]}
uninstall-pressure:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
    - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-taints], verbs: [get]}
  release:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-taints], verbs: [update]}
uninstall-automation:
  cluster:
    - {apiGroups: [trimtab.dev], resources: [recommendations], verbs: [list]}
    - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [list]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-pause, trimtab-ledger], verbs: [get]}
  release:
    - {apiGroups: [""], resources: [configmaps], verbs: [create, update]}
