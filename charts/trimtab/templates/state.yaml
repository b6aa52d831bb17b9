# Every copy of trimtab finds the guard's state through this role's annotation, so its name is fixed.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-state
  labels: {{- include "trimtab.labels" . | nindent 4 }}
  annotations:
    trimtab.dev/state-namespace: {{ quote .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-cluster-pause], verbs: [get]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [trimtab-state, trimtab-cli-state, trimtab-pause-reader]
    verbs: [get]
---
# The cluster's pause can bind only those who may read it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab-state
  labels: {{- include "trimtab.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trimtab-state}
subjects:
  {{- $groups := dig "rbac" "pauseReaders" (list "system:authenticated") .Values.AsMap }}
  {{- range append $groups (printf "system:serviceaccounts:%s" .Release.Namespace) }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
