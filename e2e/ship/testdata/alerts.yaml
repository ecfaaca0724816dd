# For promtool test rules: a healthy gate raises no alert, and a sick one raises each.
rule_files: [../../../charts/attestgate/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'attestgate_leader{pod="a"}', values: 1x60}
      - {series: 'attestgate_leader{pod="b"}', values: 0x60}
      - {series: attestgate_certificate_expiry_timestamp_seconds, values: 2592000x60}
      - {series: attestgate_broken_policies, values: 0x60}
      - {series: 'attestgate_policy_results_total{policy="p", result="fail"}', values: 0+9x60}
      - {series: 'attestgate_admission_duration_seconds_bucket{le="1"}', values: 0+9x60}
      - {series: 'attestgate_admission_duration_seconds_bucket{le="+Inf"}', values: 0+9x60}
      - {series: 'attestgate_registry_request_duration_seconds_count{status="4xx"}', values: 0+9x60}
      - {series: attestgate_background_errors_total, values: 3x60}
      - {series: attestgate_background_dropped_total, values: 3x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 50m, exp_samples: []}
  - interval: 1m
    input_series:
      - {series: attestgate_leader, values: 0x50}
      - {series: attestgate_certificate_expiry_timestamp_seconds, values: 86400x50}
      - {series: attestgate_broken_policies, values: 1x50}
      - {series: 'attestgate_policy_results_total{policy="p", result="error"}', values: 0+9x50}
      - {series: 'attestgate_admission_duration_seconds_bucket{le="5"}', values: 0x50}
      - {series: 'attestgate_admission_duration_seconds_bucket{le="+Inf"}', values: 0+9x50}
      - {series: 'attestgate_registry_request_duration_seconds_count{status="429"}', values: 0+9x50}
      - {series: attestgate_background_errors_total, values: 0+1x50}
      - {series: attestgate_background_dropped_total, values: 0+1x50}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing", alertname!="AttestgateDown"})', eval_time: 50m, exp_samples: [{labels: "{}", value: 8}]}
      - {expr: 'count(ALERTS{alertstate="firing", alertname="AttestgateDown"})', eval_time: 60m, exp_samples: [{labels: "{}", value: 1}]}
