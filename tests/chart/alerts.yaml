# For `promtool test rules`: every alert fires in trouble, and none for a healthy pair of replicas.
rule_files: [alerts.yaml]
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
      - {series: 'trimtab_store_writable{job="trimtab"}', values: 0+0x40}
      - {series: 'trimtab_policies{job="trimtab", state="invalid"}', values: 1+0x40}
      - {series: 'trimtab_automation_at_ceiling{job="trimtab", resource="memory"}', values: 1+0x40}
      - {series: 'trimtab_pressure_verdict{job="trimtab", verdict="pressure"}', values: 1+0x40}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname!="TrimtabHasNoLeader"})
        eval_time: 3h
        exp_samples: [{labels: "{}", value: 8}]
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
    promql_expr_test:
      - {expr: ALERTS, eval_time: 3h, exp_samples: []}
