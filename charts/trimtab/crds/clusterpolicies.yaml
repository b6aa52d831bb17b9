# `make docs` generates this file. To change it, edit the options or structs in src/.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterpolicies.trimtab.dev
spec:
  group: trimtab.dev
  scope: Cluster
  names:
    kind: ClusterPolicy
    plural: clusterpolicies
    singular: clusterpolicy
    shortNames:
    - ttcpol
    categories:
    - trimtab
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].status'
    - name: Rebalance
      type: string
      jsonPath: '.status.conditions[?(@.type=="Rebalance")].reason'
    - name: Pressure
      type: string
      jsonPath: '.status.conditions[?(@.type=="Pressure")].reason'
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
    - name: Message
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      priority: 1
    schema:
      openAPIV3Schema:
        description: The cluster's defaults for sizing, the guard's caps, and what trimtab does about uneven load and full disks.
        type: object
        properties:
          spec:
            type: object
            properties:
              defaults:
                description: For workloads that no Policy selects, and for fields that a Policy leaves out.
                type: object
                properties:
                  strategy:
                    description: 'Whose estimate to start from. Default: trimtab.'
                    type: string
                    enum:
                    - trimtab
                    - crane
                    - vpa
                    - krr
                  resources:
                    description: 'Change only these resources. Default: both.'
                    type: array
                    items:
                      type: string
                      enum:
                      - cpu
                      - memory
                    maxItems: 2
                    minItems: 1
                  minHistory:
                    description: 'With less history, lower nothing. Unless it is set, a full cut also needs a week. Default: 1d.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  minChange:
                    description: 'Leave a request that is closer than this. Default: 10%.'
                    x-kubernetes-preserve-unknown-fields: true
                    maxLength: 32
                    pattern: "^[0-9.]+ ?%?$"
                  limits:
                    description: 'Raise limits that are too low, keep them all, or also lower them. Default: raise.'
                    type: string
                    enum:
                    - raise
                    - keep
                    - fit
                  allowQosChange:
                    description: Let a Guaranteed pod become Burstable.
                    type: boolean
                  resizeHeap:
                    description: Change the heap of a JVM, Go or Node.js together with its memory.
                    type: boolean
                  cpuRisk:
                    description: 'The share of time with CPU above its request. Default: 5%.'
                    x-kubernetes-preserve-unknown-fields: true
                    maxLength: 32
                    pattern: "^[0-9.]+ ?%?$"
                  memoryRisk:
                    description: 'The share of days with memory above its request. Default: 2%.'
                    x-kubernetes-preserve-unknown-fields: true
                    maxLength: 32
                    pattern: "^[0-9.]+ ?%?$"
                  horizon:
                    description: 'How long the figures must hold, from 1h to 90d. Default: 7d.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  preset:
                    description: 'Defaults for `cpuRisk`, `memoryRisk` and `horizon`. Default: balanced.'
                    type: string
                    enum:
                    - careful
                    - balanced
                    - lean
                  min:
                    description: The smallest request of a container.
                    type: object
                    properties:
                      cpu:
                        description: 'The smallest CPU request. Default: 10m.'
                        x-kubernetes-preserve-unknown-fields: true
                        maxLength: 32
                      memory:
                        description: 'The smallest memory request. Default: 32Mi.'
                        x-kubernetes-int-or-string: true
                        maxLength: 32
                  max:
                    description: The largest request of a container.
                    type: object
                    properties:
                      cpu:
                        description: The largest CPU request, such as 2 or 500m.
                        x-kubernetes-preserve-unknown-fields: true
                        maxLength: 32
                      memory:
                        description: The largest memory request, such as 4Gi.
                        x-kubernetes-int-or-string: true
                        maxLength: 32
              guard:
                description: Bounds on everything that the operator changes. No Policy can lift them.
                type: object
                properties:
                  maxRestarts:
                    description: 'Steps that restart pods, in an hour. Default: 50.'
                    type: integer
                    minimum: 0
                    maximum: 1000000
                  maxRestartsPerWorkload:
                    description: 'The same for one workload. Default: 10.'
                    type: integer
                    minimum: 0
                    maximum: 1000000
                  maxRestartsPerNode:
                    description: 'The same for one node. Default: 10.'
                    type: integer
                    minimum: 0
                    maximum: 1000000
                  maxResizes:
                    description: 'Pods resized with no restart, in an hour. Default: 1000.'
                    type: integer
                    minimum: 0
                    maximum: 1000000
                  maxResizesPerWorkload:
                    description: 'The same for one workload. Default: 200.'
                    type: integer
                    minimum: 0
                    maximum: 1000000
                  maxResizesPerNode:
                    description: 'The same for one node. Default: 100.'
                    type: integer
                    minimum: 0
                    maximum: 1000000
                  coolDown:
                    description: 'Between changes to a workload, up to 1h. Default: 10m.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  protect:
                    description: Change nothing in these namespaces, besides kube-system, kube-public and kube-node-lease.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 63
                    maxItems: 1000
                  unprotect:
                    description: Allow changes in one of those three.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 63
                    maxItems: 1000
              rebalance:
                description: Moves pods off overloaded nodes, or empties underused ones, as `trimtab rebalance` does.
                type: object
                properties:
                  mode:
                    description: Report only shows the moves. Act evicts.
                    type: string
                    enum:
                    - Disabled
                    - Report
                    - Act
                    default: Disabled
                  interval:
                    description: 'Between cycles, if it keeps going. Default: 1m.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  smooth:
                    description: 'How long to average usage before evicting. Default: 30s.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  settle:
                    description: 'How long a move takes to show in a node''s figures. Default: 2m.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  wait:
                    description: 'For a replacement to be scheduled, or ready. Default: 2m.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  high:
                    description: 'Overloaded above any of these. Default: cpu=70%,memory=80%.'
                    type: string
                    minLength: 1
                    maxLength: 500
                  low:
                    description: 'Underused at or below all of these. Default: `high`, or 30% with `pack`.'
                    type: string
                    minLength: 1
                    maxLength: 500
                  pack:
                    description: Empty underused nodes, rather than relieve overloaded ones.
                    type: boolean
                  by:
                    description: 'What counts as load. Default: usage.'
                    type: string
                    enum:
                    - usage
                    - requests
                  scoring:
                    description: 'How the scheduler ranks nodes. Default: least-allocated.'
                    type: string
                    enum:
                    - least-allocated
                    - most-allocated
                  namespaces:
                    description: Evict only pods of these namespaces.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 63
                    maxItems: 1000
                    minItems: 1
                  selector:
                    description: Evict only pods with these labels.
                    type: object
                    properties:
                      matchLabels:
                        description: Labels that must all be there.
                        type: object
                        additionalProperties:
                          type: string
                          maxLength: 63
                        maxProperties: 50
                      matchExpressions:
                        description: Requirements that must all hold.
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                                maxLength: 63
                              maxItems: 100
                          x-kubernetes-validations:
                          - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                            message: In and NotIn need values, and the other operators take none
                        maxItems: 50
                    x-kubernetes-validations:
                    - rule: has(self.matchLabels) || has(self.matchExpressions)
                      message: put the labels under matchLabels, or leave the selector out
                  nodeSelector:
                    description: Balance only nodes with these labels.
                    type: object
                    properties:
                      matchLabels:
                        description: Labels that must all be there.
                        type: object
                        additionalProperties:
                          type: string
                          maxLength: 63
                        maxProperties: 50
                      matchExpressions:
                        description: Requirements that must all hold.
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                                maxLength: 63
                              maxItems: 100
                          x-kubernetes-validations:
                          - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                            message: In and NotIn need values, and the other operators take none
                        maxItems: 50
                    x-kubernetes-validations:
                    - rule: has(self.matchLabels) || has(self.matchExpressions)
                      message: put the labels under matchLabels, or leave the selector out
                  maxEvictions:
                    description: The most in one cycle.
                    type: integer
                    minimum: 0
                    maximum: 1000000
                  minReady:
                    description: 'Spare workloads with fewer ready pods. Default: 2.'
                    type: integer
                    minimum: 0
                    maximum: 1000000
                  allowLocalStorage:
                    description: Also evict pods with an emptyDir or hostPath.
                    type: boolean
                default: {}
              pressure:
                description: Relieves nodes whose image filesystem is nearly full, as `trimtab pressure` does.
                type: object
                properties:
                  mode:
                    description: Report only shows the plan. Act taints and evicts. Leaving Act lifts the taints.
                    type: string
                    enum:
                    - Disabled
                    - Report
                    - Act
                    default: Disabled
                  interval:
                    description: 'Between readings of the disks. Default: 15s.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  minFree:
                    description: 'Less is pressure: 10%, 50Gi, or 0% for never. Default: 20%.'
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                  minInodesFree:
                    description: 'The same for inodes. Default: 20%.'
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                  minDisk:
                    description: A smaller filesystem is never under pressure.
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                  maxAge:
                    description: 'Older figures are not acted on. Default: 2m.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  hold:
                    description: 'How long the taint outlasts the pressure. Default: 5m.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  maxTainted:
                    description: 'Of the cluster''s nodes, but at least one. Default: 25%.'
                    x-kubernetes-preserve-unknown-fields: true
                    maxLength: 32
                    pattern: "^[0-9.]+ ?%?$"
                  minPodUse:
                    description: Spare pods that use fewer bytes.
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                  minPodInodes:
                    description: The same for inodes.
                    x-kubernetes-int-or-string: true
                    maxLength: 32
                  top:
                    description: 'The most to evict from a node at once. Default: 1.'
                    type: integer
                    minimum: 1
                    maximum: 1000000
                  gracePeriod:
                    description: 'For victims to stop in. Default: each pod''s own.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  skipLabels:
                    description: Spare pods that have a label with one of these keys.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                    maxItems: 1000
                  skipAnnotations:
                    description: The same for annotations.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                    maxItems: 1000
                  force:
                    description: Also evict pods that no controller would replace.
                    type: boolean
                  deleteEmptydirData:
                    description: Also evict pods with an emptyDir, and lose its data.
                    type: boolean
                default: {}
            description: Without a ClusterPolicy, every workload gets a Recommendation and nothing is acted on.
            default: {}
          status:
            type: object
            properties:
              observedGeneration:
                description: The generation of the spec that this status describes.
                type: integer
                format: int64
              conditions:
                type: array
                items:
                  type: object
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                    lastTransitionTime:
                      type: string
                      format: date-time
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                description: Ready is False if it cannot be followed. Sizing, Rebalance and Pressure are True while each runs as asked.
              rebalance:
                description: What the last cycle found, up to 20.
                type: array
                items:
                  type: object
                  required:
                  - code
                  - message
                  properties:
                    code:
                      description: For programs.
                      type: string
                    message:
                      description: For people, with the figures as they were when it was written.
                      type: string
                    subject:
                      description: A node or a pod. Absent for the whole round.
                      type: string
              pressure:
                description: What the last round found, up to 20.
                type: array
                items:
                  type: object
                  required:
                  - code
                  - message
                  properties:
                    code:
                      description: For programs.
                      type: string
                    message:
                      description: For people, with the figures as they were when it was written.
                      type: string
                    subject:
                      description: A node or a pod. Absent for the whole round.
                      type: string
            description: What the operator made of it, and found.
        x-kubernetes-validations:
        - rule: self.metadata.name == 'default'
          message: there is only one ClusterPolicy; name it default
