kind: Node
apiVersion: v1
metadata:
  name: awaiting
  uid: 3fda7333-3774-46b0-8de8-dd0b5b9e1a2a
  creationTimestamp: '2027-01-02T08:28:31Z'
  annotations:
    trimtab.dev/rootfs-pressure: '{"version":1,"last_met":1798879111008,"awaited":{"uids":["40a8d31d-d7ee-4ab4-a1e5-76a4538a1742"],"time":1798879111135,"due":1798879141135,"measure":"bytes","free":19327352832,"outside_pods":88046829568}}'
spec:
  taints:
  - key: node.katalyst.kubewharf.io/SystemRootfs
    effect: NoSchedule
status:
  conditions:
  - type: Ready
    status: 'True'
    lastHeartbeatTime: null
    lastTransitionTime: null
  - type: SystemRootfs
    status: 'True'
    lastHeartbeatTime: '2027-01-02T08:38:31Z'
    lastTransitionTime: '2027-01-02T08:38:31Z'
    reason: ImageFilesystemPressure
    message: the image filesystem has 8Gi free, under 20Gi
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    machineID: ''
    systemUUID: ''
    bootID: ''
    kernelVersion: ''
    osImage: ''
    containerRuntimeVersion: ''
    kubeletVersion: ''
    kubeProxyVersion: ''
    operatingSystem: ''
    architecture: ''
---
kind: Node
apiVersion: v1
metadata:
  name: futile
  uid: d798fae3-496f-4b4b-ba06-7d23279edce6
  creationTimestamp: '2027-01-02T08:28:30Z'
  annotations:
    trimtab.dev/rootfs-pressure: '{"version":1,"last_met":1798879111284,"futile":true}'
spec:
  taints:
  - key: node.katalyst.kubewharf.io/SystemRootfs
    effect: NoSchedule
status:
  conditions:
  - type: Ready
    status: 'True'
    lastHeartbeatTime: null
    lastTransitionTime: null
  - type: SystemRootfs
    status: 'True'
    lastHeartbeatTime: '2027-01-02T08:28:30Z'
    lastTransitionTime: '2027-01-02T08:28:30Z'
    reason: ImageFilesystemPressure
    message: the image filesystem has 8Gi free, under 20Gi
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    machineID: ''
    systemUUID: ''
    bootID: ''
    kernelVersion: ''
    osImage: ''
    containerRuntimeVersion: ''
    kubeletVersion: ''
    kubeProxyVersion: ''
    operatingSystem: ''
    architecture: ''
---
kind: Node
apiVersion: v1
metadata:
  name: foreign
  uid: deec8026-e001-4546-8f65-0e3c419c2a94
  creationTimestamp: '2027-01-02T08:28:31Z'
  annotations:
    trimtab.dev/rootfs-pressure: '{"version":1,"last_met":1798879111257,"foreign_taint":true}'
spec:
  taints:
  - key: node.katalyst.kubewharf.io/SystemRootfs
    effect: NoSchedule
status:
  conditions:
  - type: Ready
    status: 'True'
    lastHeartbeatTime: null
    lastTransitionTime: null
  - type: SystemRootfs
    status: 'True'
    lastHeartbeatTime: '2027-01-02T08:38:31Z'
    lastTransitionTime: '2027-01-02T08:38:31Z'
    reason: ImageFilesystemPressure
    message: the image filesystem has 8Gi free, under 20Gi
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    machineID: ''
    systemUUID: ''
    bootID: ''
    kernelVersion: ''
    osImage: ''
    containerRuntimeVersion: ''
    kubeletVersion: ''
    kubeProxyVersion: ''
    operatingSystem: ''
    architecture: ''
