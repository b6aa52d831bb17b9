apiVersion: v1
kind: ConfigMap
metadata:
  namespace: kube-system
  name: trimtab-ledger
  labels:
    app.kubernetes.io/managed-by: trimtab
    trimtab.dev/state: ledger
data:
  state.json: |-
    {"version":1,"entries":[{"id":"301ec0b8caf8","time":1798268696000,"run":"20261226-070456-34fe","purpose":"apply","impact":"harmless","workload":"NAMESPACE/Deployment/web","nodes":[""],"aim":"6da3a9e9"},
    {"id":"980f0923d6e0","time":1798268696000,"run":"20261226-070456-34fe","purpose":"apply","impact":"resize","workload":"NAMESPACE/Deployment/web","nodes":["482f5501"],"aim":"54d74155"},
    {"id":"cb251e696c38","time":1798268696000,"run":"20261226-070456-34fe","purpose":"apply","impact":"restart","workload":"NAMESPACE/Deployment/web","nodes":[""],"aim":"e6b14ef7"}]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: kube-system
  name: trimtab-run-20261226-070456-34fe.0000
  labels:
    app.kubernetes.io/managed-by: trimtab
    trimtab.dev/state: run
data:
  state.json: |-
    {"version":1,"run":"20261226-070456-34fe","started":1798268696000,"records":[{"id":"d8431b91e70b","step":{"action":"patch","target":{"api_version":"autoscaling/v2","kind":"HorizontalPodAutoscaler","resource":"horizontalpodautoscalers","namespace":"NAMESPACE","name":"web","uid":"UID-HorizontalPodAutoscaler"},"workload":{"api_version":"apps/v1","kind":"Deployment","resource":"deployments","namespace":"NAMESPACE","name":"web","uid":"UID-Deployment"},"impact":"harmless","changes":[{"path":["spec","metrics",0,"resource","target"],"old":{"type":"Utilization","averageUtilization":50},"new":{"type":"AverageValue","averageValue":"500m"}}]}},
    {"id":"7d342025cf51","step":{"action":"resize","target":{"api_version":"v1","kind":"Pod","resource":"pods","namespace":"NAMESPACE","name":"a","uid":"UID-Pod"},"workload":{"api_version":"apps/v1","kind":"Deployment","resource":"deployments","namespace":"NAMESPACE","name":"web","uid":"UID-Deployment"},"impact":"resize","changes":[{"path":["spec","containers",{"name":"app"},"resources","requests","cpu"],"old":"1","new":"250m"}],"node":"one"}},
    {"id":"ccba0ec185be","step":{"action":"patch","target":{"api_version":"apps/v1","kind":"Deployment","resource":"deployments","namespace":"NAMESPACE","name":"web","uid":"UID-Deployment"},"workload":{"api_version":"apps/v1","kind":"Deployment","resource":"deployments","namespace":"NAMESPACE","name":"web","uid":"UID-Deployment"},"impact":"restart","changes":[{"path":["spec","template","spec","containers",{"name":"app"},"resources","limits","memory"],"new":"1Gi","missing_parents":1}]}}]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: kube-system
  name: trimtab-cluster-pause
  labels:
    app.kubernetes.io/managed-by: trimtab
    trimtab.dev/state: pause
data:
  state.json: |-
    {"version":1,"since":1798268697000,"reason":"an incident"}
