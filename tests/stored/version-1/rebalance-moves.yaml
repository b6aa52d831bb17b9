kind: ConfigMap
apiVersion: v1
metadata:
  name: trimtab-rebalance
  namespace: kube-system
  uid: 498f094a-5ffc-400b-a8cd-a10ea47a9bb4
  creationTimestamp: '2027-01-02T08:28:34Z'
  labels:
    app.kubernetes.io/managed-by: trimtab
    trimtab.dev/state: moves
data:
  state.json: '{"version":1,"moves":[{"id":"d42d431f7f3c","time":1798878514641,"owner":"85648665-e5fe-4e75-b1e5-dc9869764563","node":"a","destination":"b","over":1798878514641,"failed":false},{"id":"bce89a63b6a5","time":1798878514747,"owner":"85648665-e5fe-4e75-b1e5-dc9869764563","node":"a","destination":"a","over":1798878514747,"failed":true}]}'
