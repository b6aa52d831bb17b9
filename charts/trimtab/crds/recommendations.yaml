# `make docs` generates this file. To change it, edit the options or structs in src/.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: recommendations.trimtab.dev
spec:
  group: trimtab.dev
  scope: Namespaced
  names:
    kind: Recommendation
    plural: recommendations
    singular: recommendation
    shortNames:
    - ttrec
    categories:
    - trimtab
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: ".status.state"
    - name: CPU
      type: string
      jsonPath: ".status.cpu"
    - name: Memory
      type: string
      jsonPath: ".status.memory"
    - name: Action
      type: string
      jsonPath: ".status.action"
    - name: Ready
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].status'
    - name: Updated
      type: date
      jsonPath: ".status.updated"
    - name: Policy
      type: string
      jsonPath: ".status.policy"
      priority: 1
    - name: Source
      type: string
      jsonPath: ".status.source"
      priority: 1
    - name: Reason
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].reason'
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            description: What it is about.
            type: object
            required:
            - workload
            properties:
              workload:
                description: A workload of this namespace.
                type: object
                required:
                - kind
                - name
                properties:
                  kind:
                    type: string
                  name:
                    type: string
                  apiVersion:
                    type: string
                  uid:
                    type: string
          status:
            description: The figures, as they were at `updated`.
            type: object
            properties:
              updated:
                description: The end of the history that the figures come from.
                type: string
                format: date-time
              source:
                description: 'Where the history came from: prometheus or recording.'
                type: string
              policy:
                description: The Policy that governs the workload. Absent if none does.
                type: string
              settings:
                description: The sizing fields that the Policy and the ClusterPolicy's defaults gave.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              state:
                description: The state of its most urgent container.
                type: string
              action:
                description: 'Patch: apply patches.template. Convert: the same, after patches.first has converted an HPA''s target. Manual: a note says where to make the change. None: leave it.'
                type: string
                enum:
                - Patch
                - Convert
                - Manual
                - None
              cpu:
                description: 'For people: the request of one pod''s containers, now and as recommended.'
                type: string
              memory:
                description: The same for memory.
                type: string
              containers:
                description: In the order of the pod.
                type: array
                items:
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      type: string
                    role:
                      description: main, sidecar, init, or injected where it is not in the template.
                      type: string
                    state:
                      description: One of oom-killed, starved, oversized, undersized, unset, unknown or ok.
                      type: string
                    provisional:
                      description: There is too little history to lower anything.
                      type: boolean
                    current:
                      description: What a new pod gets from the template.
                      type: object
                      properties:
                        requests:
                          type: object
                          properties:
                            cpu:
                              type: string
                            memory:
                              type: string
                        limits:
                          type: object
                          properties:
                            cpu:
                              type: string
                            memory:
                              type: string
                    recommended:
                      description: Equal to `current` where nothing should change.
                      type: object
                      properties:
                        requests:
                          type: object
                          properties:
                            cpu:
                              type: string
                            memory:
                              type: string
                        limits:
                          type: object
                          properties:
                            cpu:
                              type: string
                            memory:
                              type: string
                    usage:
                      description: Over the whole history and all pods. An unknown figure is absent.
                      type: object
                      properties:
                        cpuP50:
                          type: string
                        cpuP95:
                          type: string
                        cpuMax:
                          type: string
                        memoryMax:
                          type: string
                        oomKills:
                          type: integer
                    notes:
                      description: Why the figures are what they are.
                      type: array
                      items:
                        type: object
                        required:
                        - code
                        - message
                        properties:
                          code:
                            type: string
                            description: For programs.
                          message:
                            type: string
                            description: For people.
              patches:
                description: Each is JSON, for `kubectl patch -p`.
                type: object
                properties:
                  target:
                    description: The object that holds the pod template.
                    type: object
                    required:
                    - kind
                    - name
                    properties:
                      kind:
                        type: string
                      name:
                        type: string
                      apiVersion:
                        type: string
                  type:
                    description: For --type, with `template` and `undo`.
                    type: string
                    enum:
                    - strategic
                    - json
                  template:
                    description: Gives the target the recommended figures.
                    type: string
                  undo:
                    description: Gives it back the figures that it has now.
                    type: string
                  resize:
                    description: A strategic merge for a running pod, with --subresource resize. It leaves out what cannot safely change in place.
                    type: string
                  first:
                    description: JSON patches to apply before `template`, in order.
                    type: array
                    items:
                      type: object
                      required:
                      - target
                      - patch
                      properties:
                        target:
                          type: object
                          required:
                          - kind
                          - name
                          properties:
                            kind:
                              type: string
                            name:
                              type: string
                            apiVersion:
                              type: string
                        patch:
                          type: string
                        optional:
                          description: It is refused where it is not needed.
                          type: boolean
              conditions:
                description: Ready is False under an invalid policy, and after a day without history.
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
              automation:
                description: What new and running pods get, what that saved, and what went wrong. In cores, bytes and Unix milliseconds. Absent unless a Policy automates the workload.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            default: {}
        description: The requests and limits that one workload should have. The operator writes it, and only when something that matters has changed.
