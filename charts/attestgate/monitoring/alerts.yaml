# docs/operations.md says what to do about each alert.
groups:
  - name: attestgate
    rules:
      - alert: AttestgateDown
        expr: absent(attestgate_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so all that enforcing policies match is refused.
      - alert: AttestgateNoLeader
        expr: sum(attestgate_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so new policies are not routed and certificates are not renewed.
      - alert: AttestgateCertificateExpiring
        expr: min(attestgate_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The serving certificate expires in {{ $value | humanizeDuration }}.
      - alert: AttestgatePolicyBroken
        expr: max(attestgate_broken_policies) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A stored policy does not compile, and gives an error for all that it matches.
      - alert: AttestgatePolicyErrors
        expr: sum by (policy) (rate(attestgate_policy_results_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The policy {{ $labels.policy }} keeps failing to reach a verdict.
      - alert: AttestgateSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(attestgate_admission_duration_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One admission in a hundred takes over {{ $value | humanizeDuration }}.
      - alert: AttestgateRegistryFailing
        expr: >-
          sum(rate(attestgate_registry_request_duration_seconds_count{status=~"5xx|429|none"}[5m]))
          / sum(rate(attestgate_registry_request_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to registries fail."
      - alert: AttestgateBackgroundFailing
        expr: sum by (queue) (rate(attestgate_background_errors_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Work in the queue {{ $labels.queue }} keeps failing.
      - alert: AttestgateResultsDropped
        expr: sum by (what) (rate(attestgate_background_dropped_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The gate keeps dropping background work ({{ $labels.what }}).
