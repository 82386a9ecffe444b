apiVersion: v1
kind: ConfigMap
metadata:
  name: cssl
data:
  cssl.conf: |
    [cluster]
    credentials = /etc/cssl/creds
    ; Headless services, whose names stand for all their pods. The final dot skips the search domains.
    gagents = gagent.cssl.svc.cluster.local.
    hagents = hagent.cssl.svc.cluster.local.
    dagents = dagent.cssl.svc.cluster.local.

    [listener web]
    address = :8443
    certificate = /etc/cssl/tls/tls.crt
    key = /etc/cssl/tls/tls.key
    backend = app

    [backend app]
    server = app.default.svc.cluster.local.:8080
