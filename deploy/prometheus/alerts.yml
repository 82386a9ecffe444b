# Alert rules for C-SSL; name this file under rule_files in prometheus.yml. CsslAgentDown expects the scrape job
# to be called cssl. docs/monitoring.md says what to do about each alert.
groups:
  - name: cssl
    rules:
      - alert: CsslAgentDown
        expr: up{job="cssl"} == 0 or cssl_agent_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} does not answer"

      - alert: CsslCannotServe
        expr: cssl_agent_ready == 0 unless cssl_agent_draining == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} lacks the peers that it needs"

      - alert: CsslAgentBusy
        expr: cssl_agent_load_ratio > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} uses {{ $value | humanizePercentage }} of its CPU"

      - alert: CsslHandshakesQueued
        expr: histogram_quantile(0.99, rate(cssl_handshake_queue_delay_seconds_bucket[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Hellos wait {{ $value | humanizeDuration }} at {{ $labels.instance }}"

      - alert: CsslHandshakesFailing
        expr: |
          sum by (job) (rate(cssl_handshakes_total{outcome="failed"}[5m]))
            > 1 + 0.2 * sum by (job) (rate(cssl_handshakes_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of handshakes fail"

      - alert: CsslServerErrors
        expr: |
          sum by (job) (rate(cssl_requests_total{status="5xx"}[5m]))
            > 0.1 + 0.05 * sum by (job) (rate(cssl_requests_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests get a 5xx status"

      - alert: CsslBackendDown
        expr: cssl_backend_servers_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Backend {{ $labels.backend }} has no server up, as {{ $labels.instance }} sees it"

      - alert: CsslConnectionsLost
        expr: increase(cssl_failovers_total{outcome="reset"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reset connections after it lost a DAgent"

      - alert: CsslLimitReached
        expr: rate(cssl_limit_refusals_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The limit {{ $labels.limit }} keeps refusing at {{ $labels.instance }}"

      - alert: CsslCertificateExpiring
        # A certificate from ACME may be short-lived by design; cssl_warnings tells when its renewal fails.
        expr: >-
          min without (instance, agent) (cssl_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
          unless on (name) cssl_acme_state
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A certificate of listener {{ $labels.listener }} expires in {{ $value | humanizeDuration }}"

      - alert: CsslCredentialExpiring
        expr: cssl_credential_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The cluster credential of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"

      - alert: CsslLedgerNotSaved
        expr: cssl_ledger_saved == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} would forget revocations and roles in a restart"
