kind: Pod
apiVersion: v1
metadata:
  name: jvm-6vltp
  generateName: jvm-
  namespace: team-0
  uid: c6ba32ce-71ea-4610-bf9f-cee3937bfe31
  generation: 1
  creationTimestamp: '2027-01-02T08:28:40Z'
  annotations:
    trimtab.dev/sized: '{"version":1,"containers":{"app":{"original":{"limits":{"memory":"1Gi"},"requests":{"cpu":"500m","memory":"256Mi"}},"startupCpu":2.0}}}'
  ownerReferences:
  - apiVersion: apps/v1
    kind: DaemonSet
    name: jvm
    uid: 29689b4e-7ce3-4e56-9de3-f71433bdbec4
    controller: true
spec:
  containers:
  - name: app
    image: example.com/app
    resources:
      limits:
        memory: 1Gi
      requests:
        cpu: '2'
        memory: 512Mi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  securityContext: {}
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Pending
  qosClass: Burstable
