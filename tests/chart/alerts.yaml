# For `promtool test rules`: every alert fires in trouble, and none for a healthy pair of replicas.
rule_files: [../../charts/trimtab/files/alerts.yaml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'trimtab_leader{job="trimtab", instance="a"}', values: 1+0x40 0+0x10}
      - {series: 'trimtab_watches_fresh{job="trimtab"}', values: 0+0x40}
      - {series: 'trimtab_history_loaded{job="trimtab", instance="a"}', values: 0+0x40}
      - {series: 'trimtab_unsized_namespaces{job="trimtab"}', values: 2+0x40}
      - {series: 'trimtab_duty_runs_total{job="trimtab", duty="sizing", result="failed"}', values: 0+1x40}
      - {series: 'trimtab_duty_runs_total{job="trimtab", duty="sizing", result="ok"}', values: 7+0x40}
      - {series: 'trimtab_store_refused{job="trimtab"}', values: 1+0x40}
      - {series: 'trimtab_store_writable{job="trimtab"}', values: 0+0x40}
      - {series: 'trimtab_policies{job="trimtab", state="invalid"}', values: 1+0x40}
      - {series: 'trimtab_automation_at_ceiling{job="trimtab", resource="memory"}', values: 1+0x40}
      - {series: 'trimtab_pressure_verdict{job="trimtab", verdict="pressure"}', values: 1+0x40}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname!="TrimtabHasNoLeader"})
        eval_time: 3h
        exp_samples: [{labels: "{}", value: 9}]
      - expr: count(ALERTS{alertstate="firing", alertname="TrimtabHasNoLeader"})
        eval_time: 4h
        exp_samples: [{labels: "{}", value: 1}]
  - interval: 5m
    input_series:
      - {series: 'trimtab_leader{job="trimtab", instance="a"}', values: 1+0x40}
      - {series: 'trimtab_leader{job="trimtab", instance="b"}', values: 0+0x40}
      - {series: 'trimtab_history_loaded{job="trimtab", instance="a"}', values: 1+0x40}
      - {series: 'trimtab_history_loaded{job="trimtab", instance="b"}', values: 0+0x40}
      - {series: 'trimtab_duty_runs_total{job="trimtab", duty="sizing", result="failed"}', values: 0+1x40}
      - {series: 'trimtab_duty_runs_total{job="trimtab", duty="sizing", result="ok"}', values: 0+1x40}
      - {series: 'trimtab_automation_events_total{job="trimtab", namespace="shop", kind="rollbacks"}', values: 0+0x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 3h, exp_samples: []}
  - name: A rollback fires for an hour, in its own namespace, even if its series starts with it.
    interval: 5m
    input_series:
      - {series: 'trimtab_automation_events_total{job="trimtab", namespace="shop", kind="rollbacks"}', values: 0x23 1x30}
      - {series: 'trimtab_automation_events_total{job="trimtab", namespace="new", kind="rollbacks"}', values: _x24 1x30}
      - {series: 'trimtab_automation_events_total{job="trimtab", namespace="data", kind="rollbacks"}', values: 0x54}
      - {series: 'trimtab_automation_events_total{job="trimtab", namespace="data", kind="deferrals"}', values: 0+1x54}
      # An old rollback, with a gap in the scrapes an hour before the check.
      - {series: 'trimtab_automation_events_total{job="trimtab", namespace="old", kind="rollbacks"}', values: 1x10 _x6 1x37}
    alert_rule_test:
      - {alertname: TrimtabRolledBack, eval_time: 115m, exp_alerts: []}
      - alertname: TrimtabRolledBack
        eval_time: 130m
        exp_alerts:
          - exp_labels: {job: trimtab, namespace: shop, kind: rollbacks, severity: warning}
            exp_annotations:
              summary: A smaller size harmed a workload in shop and was rolled back. The operator's log and the Recommendation's notes name it.
          - exp_labels: {job: trimtab, namespace: new, kind: rollbacks, severity: warning}
            exp_annotations:
              summary: A smaller size harmed a workload in new and was rolled back. The operator's log and the Recommendation's notes name it.
      - {alertname: TrimtabRolledBack, eval_time: 190m, exp_alerts: []}
  - name: Alerts name the workload and its namespace, with or without honor_labels, until it is well.
    interval: 5m
    input_series:
      - {series: 'trimtab_workload_at_risk{job="trimtab", namespace="shop", kind="Deployment", workload="api", state="starved"}', values: 1x8 stale}
      - {series: 'trimtab_workload_at_risk{job="trimtab", namespace="trimtab", exported_namespace="data", kind="StatefulSet", workload="db", state="oom-killed"}', values: 1x8 stale}
      - {series: 'trimtab_automation_at_ceiling{job="trimtab", namespace="shop", resource="cpu"}', values: 2x8}
      - {series: 'trimtab_automation_at_ceiling{job="trimtab", namespace="data", resource="cpu"}', values: 0x8}
    alert_rule_test:
      - {alertname: TrimtabWorkloadAtRisk, eval_time: 10m, exp_alerts: []}
      - alertname: TrimtabWorkloadAtRisk
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: trimtab, namespace: shop, kind: Deployment, workload: api, state: starved, severity: warning}
            exp_annotations:
              summary: Deployment shop/api is starved. Its Recommendation says what it needs.
          - exp_labels: {job: trimtab, namespace: trimtab, exported_namespace: data, kind: StatefulSet, workload: db, state: oom-killed, severity: warning}
            exp_annotations:
              summary: StatefulSet data/db is oom-killed. Its Recommendation says what it needs.
      - {alertname: TrimtabWorkloadAtRisk, eval_time: 50m, exp_alerts: []}
      - alertname: TrimtabAtCeiling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: trimtab, namespace: shop, resource: cpu, severity: warning}
            exp_annotations:
              summary: 2 workloads in shop need more cpu than their ceiling. Their Policy's AtCeiling condition names them.
