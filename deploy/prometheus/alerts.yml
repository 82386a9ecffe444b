# Alert rules for C-SSL; name this file under rule_files in prometheus.yml. CsslAgentDown expects the scrape job
# to be called cssl, and CsslConfigsDiffer takes each job for one cluster.
groups:
  - name: cssl
    rules:
      - alert: CsslAgentDown
        expr: up{job="cssl"} == 0 or cssl_agent_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} does not answer"
          cure: "Read its log; `cssl status` shows whether its peers reach it."

      - alert: CsslCannotServe
        expr: cssl_agent_ready == 0 unless cssl_agent_draining == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} lacks the peers that it needs"
          cure: "Start an HAgent or DAgent; look for refused links in the logs."

      - alert: CsslAgentBusy
        expr: cssl_agent_load_ratio > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} uses {{ $value | humanizePercentage }} of its CPU"
          cure: "Add workers or agents of that role."

      - alert: CsslHandshakesQueued
        expr: histogram_quantile(0.99, rate(cssl_handshake_queue_delay_seconds_bucket[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Hellos wait {{ $value | humanizeDuration }} at {{ $labels.instance }}"
          cure: "Add HAgents, or turn a node with `cssl role`."

      - alert: CsslHandshakesFailing
        expr: |
          sum by (job) (rate(cssl_handshakes_total{outcome="failed"}[5m]))
            > 1 + 0.2 * sum by (job) (rate(cssl_handshakes_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of handshakes fail"
          cure: "The HAgents log each reason and client."

      - alert: CsslServerErrors
        expr: |
          sum by (job) (rate(cssl_requests_total{status="5xx"}[5m]))
            > 0.1 + 0.05 * sum by (job) (rate(cssl_requests_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests get a 5xx status"
          cure: "The status page shows which backend fails, and the access log says why."

      - alert: CsslBackendDown
        expr: cssl_backend_servers_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Backend {{ $labels.backend }} has no server up, as {{ $labels.instance }} sees it"
          cure: "Start its servers; `cssl status` says why each counts as down."

      - alert: CsslConnectionsLost
        expr: increase(cssl_failovers_total{outcome="reset"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reset connections after it lost a DAgent"
          cure: "Find out why the DAgent died; drain before planned stops."

      - alert: CsslLimitReached
        expr: rate(cssl_limit_refusals_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The limit {{ $labels.limit }} keeps refusing at {{ $labels.instance }}"
          cure: "Raise it, unless the traffic is unwanted; docs/limits.md has its key."

      - alert: CsslCertificateExpiring
        # A certificate from ACME may be short-lived by design; cssl_warnings tells when its renewal fails.
        expr: >-
          min without (instance, agent) (cssl_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
          unless on (name) cssl_acme_state
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A certificate of listener {{ $labels.listener }} expires in {{ $value | humanizeDuration }}"
          cure: "Renew the file; it is picked up by itself."

      - alert: CsslCredentialExpiring
        expr: cssl_credential_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The cluster credential of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"
          cure: "Run `cssl init --renew` or `cssl issue`, copy the file, and run `cssl reload`."

      - alert: CsslLedgerNotSaved
        expr: cssl_ledger_saved == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} would forget revocations and roles in a restart"
          cure: "Give it a state_dir that it may write to."

      - alert: CsslBackendPartlyDown
        expr: min by (job, backend) (cssl_backend_servers_up) == 0 and max by (job, backend) (cssl_backend_servers_up) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Only some DAgents reach backend {{ $labels.backend }}"
          cure: "Check the network and DNS of those that `cssl status` names, or drain them."

      - alert: CsslConfigsDiffer
        expr: count by (job) (count by (job, digest) (cssl_config_info{agent=""})) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agents of {{ $labels.job }} run on different configs"
          cure: "Copy the same file to every node, and run `cssl reload`."

      - alert: CsslServerDown
        expr: cssl_warnings{kind="server_down"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} sees a backend server down"
          cure: "`cssl status` names it; start it, or take it out with `cssl drain --server`."

      - alert: CsslNameUnresolved
        expr: cssl_warnings{kind="name_unresolved"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} cannot resolve a name"
          cure: "`cssl status` names it; mend the DNS record or the config."

      - alert: CsslCertificateExpired
        expr: cssl_warnings{kind="certificate_expired"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} serves an expired certificate"
          cure: "`cssl status` names the file; renew it, and it is picked up by itself."

      - alert: CsslCertificateMissing
        expr: cssl_warnings{kind="certificate_missing"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} has no certificate for a name that it serves"
          cure: "`cssl status` names it; see that `cssl acme` runs and reaches the CA."

      - alert: CsslCertificateUnusable
        expr: cssl_warnings{kind="certificate_unusable"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} cannot load a certificate"
          cure: "`cssl status` names the file and its fault; mend it before the next restart."

      - alert: CsslClientTrust
        expr: cssl_warnings{kind="client_trust"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} has a client CA or CRL that is out of date"
          cure: "`cssl status` names the file; fetch it again."

      - alert: CsslAcmeFailing
        expr: cssl_warnings{kind="acme_failing"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} gets no certificate from the ACME CA"
          cure: "`cssl status` shows the name and the CA's answer."

      - alert: CsslReloadRefused
        expr: cssl_warnings{kind="reload_refused"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} refused its last reload"
          cure: "`cssl status` gives the reason; mend that, and reload again."

      - alert: CsslConfigInvalid
        expr: cssl_warnings{kind="config_invalid"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} would not start again from the files on its disk"
          cure: "`cssl status` gives the file and line; mend it before the next restart."

      - alert: CsslPairBroken
        expr: cssl_warnings{kind=~"peer_unreachable|pair_broken|copying_sessions"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} has no link to another agent"
          cure: "`cssl status` names the pair; start that agent, or check the firewall between them."

      - alert: CsslAgentRevoked
        expr: cssl_warnings{kind="revoked"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} is revoked"
          cure: "Stop it, or give it a new credential from `cssl issue`."

      - alert: CsslAgentCrashed
        expr: increase(cssl_crashes_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} crashed, and its keeper started another process"
          cure: Its log has the signal, and how many connections were restored; the kernel's log says if memory ran out.

      - alert: CsslKeeperMissing
        expr: cssl_warnings{kind="keeper_missing"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.agent }} has no keeper, so a crash would end its connections"
          cure: Its log says why it cannot start one.
