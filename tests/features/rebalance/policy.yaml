apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
nodeSelector: pool=web
maxNoOfPodsToEvictTotal: 9
maxNoOfPodsToEvictPerNode: 3
maxNoOfPodsToEvictPerNamespace: 4
gracePeriodSeconds: 60
metricsProviders:
  - source: KubernetesMetrics
profiles:
  - name: default
    pluginConfig:
      - name: DefaultEvictor
        args:
          nodeFit: true
          minReplicas: 3
          minPodAge: 5m
          noEvictionPolicy: Mandatory
          priorityThreshold:
            value: 10000
          labelSelector:
            matchLabels:
              tier: front
          podProtections:
            defaultDisabled: [PodsWithLocalStorage]
            extraEnabled: [PodsWithPVC]
            config:
              PodsWithPVC:
                protectedStorageClasses:
                  - name: fast
      - name: LowNodeUtilization
        args:
          thresholds:
            cpu: 20
            memory: 22.5
          targetThresholds:
            cpu: 70
            memory: 80
          numberOfNodes: 1
          evictableNamespaces:
            exclude: [batch]
          evictionLimits:
            node: 2
          metricsUtilization:
            source: KubernetesMetrics
      - name: RemoveDuplicates
    plugins:
      balance:
        enabled: [LowNodeUtilization, RemoveDuplicates]
      deschedule:
        enabled: [PodLifeTime]
