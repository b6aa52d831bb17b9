kind: ConfigMap
apiVersion: v1
metadata:
  name: trimtab-taints
  namespace: kube-system
  uid: ae8d2a91-d3c7-4f17-ac76-d3d7c6d7063d
  creationTimestamp: '2027-01-02T08:28:30Z'
  labels:
    app.kubernetes.io/managed-by: trimtab
    trimtab.dev/state: taints
data:
  state.json: '{"version":1,"claims":[{"node":"awaiting","key":"node.katalyst.kubewharf.io/SystemRootfs","time":1798879111000},{"node":"claimed","key":"node.katalyst.kubewharf.io/SystemRootfs","time":1798879111000}]}'
