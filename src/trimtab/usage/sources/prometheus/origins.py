"""Lists the labels that usually name a series' cluster."""

# Series that differ in one of these are of different clusters, unless they share a pod's UID. Any
# other label needs evidence.
CLUSTER_LABELS = (
    *("cluster", "cluster_name", "clusterName", "cluster_id", "k8s_cluster", "k8s_cluster_name"),
    *("kubernetes_cluster", "kube_cluster", "tenant_id", "__tenant_id__"),
)
