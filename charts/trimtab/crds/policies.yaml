# `make docs` generates this file. To change it, edit the options or structs in src/.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policies.trimtab.dev
spec:
  group: trimtab.dev
  scope: Namespaced
  names:
    kind: Policy
    plural: policies
    singular: policy
    shortNames:
    - ttpol
    categories:
    - trimtab
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: ".spec.mode"
    - name: Workloads
      type: integer
      jsonPath: ".status.workloads"
    - name: Ready
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].status'
    - name: Overridden
      type: string
      jsonPath: '.status.conditions[?(@.type=="Overridden")].status'
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
    - name: Message
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      priority: 1
    schema:
      openAPIV3Schema:
        description: Says how trimtab sizes workloads of its own namespace. A field that is left out comes from the ClusterPolicy's defaults.
        type: object
        properties:
          spec:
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
              selector:
                description: Only workloads with these labels. Without this and `workloads`, all in the namespace.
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
              workloads:
                description: Only these workloads, each as KIND/NAME, such as deployment/api.
                type: array
                items:
                  type: string
                  maxLength: 400
                  pattern: "^[^/\\s]+/[^/\\s]+$"
                minItems: 1
                maxItems: 1000
              mode:
                description: Recommend publishes Recommendations and changes nothing. Ignore publishes none. AtCreation also sizes new pods, and InPlace running pods as well.
                type: string
                enum:
                - Recommend
                - Ignore
                - AtCreation
                - InPlace
                default: Recommend
              automation:
                description: How the modes AtCreation and InPlace behave.
                type: object
                properties:
                  windows:
                    description: 'When sizes may change. OOM raises, rollbacks and the return of start-up CPU never wait. Default: always.'
                    type: array
                    items:
                      type: object
                      required:
                      - start
                      - end
                      properties:
                        start:
                          description: As HH:MM, in quotes.
                          type: string
                          pattern: "^([01]?[0-9]|2[0-3]):[0-5][0-9]$"
                        end:
                          description: As HH:MM. If it is not after the start, it is on the next day.
                          type: string
                          pattern: "^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$"
                        days:
                          description: 'The days on which it starts. Default: every day.'
                          type: array
                          items:
                            type: string
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                          minItems: 1
                          maxItems: 7
                    minItems: 1
                    maxItems: 50
                  timeZone:
                    description: 'The time zone of the windows, such as Europe/Berlin. Default: UTC.'
                    type: string
                    maxLength: 64
                  lowerAfter:
                    description: 'How long a lower figure must hold before it is used. Default: 6h.'
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches('^(0|([0-9.]+[a-z]+)+)$')
                      message: write it like 14d or 1h30m
                  hourlyCpu:
                    description: With InPlace, CPU requests follow the demand of the coming hour.
                    type: boolean
                  onDeferred:
                    description: 'If a node has no room for an increase: Wait for room; also stop hourlyCpu for a week (Daily); or Evict the pod. Default: Daily.'
                    type: string
                    enum:
                    - Wait
                    - Daily
                    - Evict
                  startupCpu:
                    description: 'With InPlace, a new pod has the CPU of its start until it is ready. Default: true.'
                    type: boolean
                  maxOomRaises:
                    description: 'How often OOM kills may raise a container''s memory. Default: 3.'
                    type: integer
                    minimum: 1
                    maximum: 10
                  maxGrowth:
                    description: 'No request or limit is raised past this many times the template''s limit, or its request if it has no limit. Default: 4, or this Policy''s `max` if that is higher.'
                    type: integer
                    minimum: 1
                    maximum: 1000
                x-kubernetes-validations:
                - rule: "!(has(self.hourlyCpu) && self.hourlyCpu && has(self.windows))"
                  message: hourlyCpu must be free to raise at any hour, so it takes no windows
            description: Which workloads, and how to size them.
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
                description: Ready is False if it cannot be followed. Overridden is True if another Policy governs a workload that it selects.
              workloads:
                description: How many workloads it governs.
                type: integer
            description: What the operator made of it.
