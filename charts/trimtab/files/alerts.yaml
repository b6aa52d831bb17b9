# Examples, as a Prometheus rule file. They expect the operator to be scraped as job="trimtab".
# Scraped without honor_labels, a workload's namespace is in the label exported_namespace.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabHasNoLeader
        expr: absent(trimtab_leader{job="trimtab"} == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No replica holds the Lease, so nothing is updated and no taint is lifted.
      - alert: TrimtabWatchesStale
        expr: trimtab_watches_fresh{job="trimtab"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has lost touch with the API server. Its log says why."
      - alert: TrimtabHasNoHistory
        expr: trimtab_history_loaded{job="trimtab"} == 0 and on (instance) trimtab_leader{job="trimtab"} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: No history has loaded, so trimtab takes no action. Check its metrics store.
      - alert: TrimtabStoreRefused
        expr: trimtab_store_refused{job="trimtab"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A metrics store refuses trimtab's credentials, or TLS with it fails. The operator's log says which.
      - alert: TrimtabNamespacesUnsized
        expr: trimtab_unsized_namespaces{job="trimtab"} > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The history of {{ $value }} namespaces cannot be read, so their Recommendations are old.
      - alert: TrimtabDutyFailing
        expr: >-
          increase(trimtab_duty_runs_total{job="trimtab", result="failed"}[1h]) > 1
          unless ignoring (result) increase(trimtab_duty_runs_total{job="trimtab", result="ok"}[1h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every {{ $labels.duty }} run of the last hour failed. The operator's log says why.
      - alert: TrimtabStoreUnwritable
        expr: trimtab_store_writable{job="trimtab"} == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot write to its volume, which may be full."
      - alert: TrimtabPolicyInvalid
        expr: trimtab_policies{job="trimtab", state="invalid"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} policies are invalid. Their Ready condition names the field."
      - alert: TrimtabWorkloadAtRisk
        expr: trimtab_workload_at_risk{job="trimtab"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.workload }} is {{ $labels.state }}. Its Recommendation says what it needs."
      - alert: TrimtabAtCeiling
        expr: trimtab_automation_at_ceiling{job="trimtab"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads in {{ or $labels.exported_namespace $labels.namespace }} need more {{ $labels.resource }} than their ceiling. Their Policy's AtCeiling condition names them."
      - alert: TrimtabRolledBack
        # increase() misses a rollback that came before the first scrape of its namespace's series.
        expr: >-
          increase(trimtab_automation_events_total{job="trimtab", kind="rollbacks"}[1h]) > 0
          or (trimtab_automation_events_total{job="trimtab", kind="rollbacks"} > 0
          unless last_over_time(trimtab_automation_events_total{job="trimtab", kind="rollbacks"}[1d] offset 1h))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A smaller size harmed a workload in {{ or $labels.exported_namespace $labels.namespace }} and was rolled back. The operator's log and the Recommendation's notes name it.
      - alert: TrimtabDiskPressureLasts
        expr: trimtab_pressure_verdict{job="trimtab", verdict="pressure"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The image filesystem of {{ $labels.node }} stays nearly full. `trimtab pressure` says why.
