apiVersion: trimtab.dev/v1
kind: ClusterPolicy
metadata:
  creationTimestamp: '2027-01-02T08:30:04Z'
  generation: 1
  name: default
  uid: 7ca17b25-057b-41c9-ad7a-1da290c3fc2b
spec:
  defaults:
    minHistory: 1h
  pressure:
    mode: Disabled
  rebalance:
    mode: Disabled
status:
  conditions:
  - lastTransitionTime: '2027-01-02T08:30:07Z'
    message: It is in force.
    observedGeneration: 1
    reason: Accepted
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-02T08:30:08Z'
    message: Every namespace is sized.
    observedGeneration: 1
    reason: Sized
    status: 'True'
    type: Sizing
  - lastTransitionTime: '2027-01-02T08:30:07Z'
    message: Set spec.rebalance.mode to turn it on.
    observedGeneration: 1
    reason: Disabled
    status: 'False'
    type: Rebalance
  - lastTransitionTime: '2027-01-02T08:30:07Z'
    message: Set spec.pressure.mode to turn it on.
    observedGeneration: 1
    reason: Disabled
    status: 'False'
    type: Pressure
  observedGeneration: 1
---
apiVersion: trimtab.dev/v1
kind: Policy
metadata:
  creationTimestamp: '2027-01-02T08:30:04Z'
  generation: 2
  name: own
  namespace: apply-42275f3f
  uid: 2f1aa653-e0df-4d40-97e1-1ed3618d700d
spec:
  automation:
    lowerAfter: 3h
    maxOomRaises: 2
    onDeferred: Evict
    startupCpu: false
    timeZone: Europe/Berlin
    windows:
    - days:
      - Mon
      - Tue
      end: '16:00'
      start: 09:00
  mode: InPlace
status:
  conditions:
  - lastTransitionTime: '2027-01-02T08:30:07Z'
    message: It is in force.
    observedGeneration: 2
    reason: Accepted
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-02T08:30:07Z'
    message: It governs all that it selects.
    observedGeneration: 2
    reason: Alone
    status: 'False'
    type: Overridden
  observedGeneration: 2
  workloads: 5
---
apiVersion: trimtab.dev/v1
kind: Recommendation
metadata:
  creationTimestamp: '2027-01-02T08:30:06Z'
  generation: 6
  labels:
    app.kubernetes.io/managed-by: trimtab
  name: deployment-killed
  namespace: apply-42275f3f
  ownerReferences:
  - apiVersion: apps/v1
    kind: Deployment
    name: killed
    uid: fda71a08-872a-4170-8846-8b9b49e4cfb2
  uid: 337e8377-b0c8-4f99-9b33-6a64d4313973
spec:
  workload:
    apiVersion: apps/v1
    kind: Deployment
    name: killed
    uid: fda71a08-872a-4170-8846-8b9b49e4cfb2
status:
  action: Patch
  automation:
    askedRisk:
      cpu: 0.05
      memory: 0.02
    containers:
    - hurtBelow:
        limits:
          cpu: null
          memory: null
        requests:
          cpu: 1
          memory: 1073741824
      killed:
        raises: 1
        size: 1073741824
        time: 1798878608000
      name: app
      newPod:
        limits:
          cpu: null
          memory: 1288699904
        requests:
          cpu: 1
          memory: 1288699904
      outcomes:
        until: 1798878900000
      running:
        limits:
          cpu: null
          memory: 1288699904
        requests:
          cpu: 1
          memory: 1288699904
      template:
        limits:
          cpu: null
          memory: 1073741824
        requests:
          cpu: 1
          memory: 1073741824
    counts:
      oomKills: 1
      rollbacks: 1
    mode: InPlace
    notes:
    - code: rolled-back
      message: Less CPU did app harm, and is not tried again until its template's resources change.
    - code: rolled-back
      message: Less memory did app harm, and is not tried again until its template's resources change.
    saved:
      cpu: 0
      memory: -214958080
    version: 1
  conditions:
  - lastTransitionTime: '2027-01-02T08:30:09Z'
    message: It follows its policy.
    reason: Sized
    status: 'True'
    type: Ready
  containers:
  - current:
      limits:
        memory: 1Gi
      requests:
        cpu: '1'
        memory: 1Gi
    name: app
    notes:
    - code: oom-floor
      message: OOM-killed once, at a limit of 1229Mi on 2027-01-02, so memory needs at least 1475Mi.
    - code: estimate
      message: CPU was within 200m for 95% of the time, plus 31% as its history is short; memory peaked at 100Mi, plus 46% as its history is short.
    - code: limit-raised
      message: The memory limit of 1Gi is too low, and is raised.
    recommended:
      limits:
        memory: 1475Mi
      requests:
        cpu: 262m
        memory: 1475Mi
    role: main
    state: oom-killed
    usage:
      cpuMax: 200m
      cpuP50: 200m
      cpuP95: 200m
      memoryMax: 100Mi
      oomKills: 1
  cpu: 1 -> 262m
  memory: 1Gi -> 1475Mi
  patches:
    resize: '{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":"262m","memory":"1475Mi"},"limits":{"memory":"1475Mi"}}}]}}'
    target:
      apiVersion: apps/v1
      kind: Deployment
      name: killed
    template: '{"spec":{"template":{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":"262m","memory":"1475Mi"},"limits":{"memory":"1475Mi"}}}]}}}}'
    type: strategic
    undo: '{"spec":{"template":{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":"1","memory":"1Gi"},"limits":{"memory":"1Gi"}}}]}}}}'
  policy: own
  settings:
    minHistory: 1h
  source: prometheus
  state: oom-killed
  updated: '2027-01-02T08:30:09Z'
