# A GAgent, two HAgents, two DAgents and nginx. docs/deployment.md explains it.
#   docker compose up -d
#   curl -k https://localhost:8443/

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  args:
    BASE: ${CSSL_BASE:-debian:bookworm-slim}

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-healthcheck: &healthcheck
  test: [CMD, healthy, "9400"]
  interval: 3s
  timeout: 5s
  start_period: 30s

x-agent: &agent
  <<: *confined
  build: *build
  healthcheck: *healthcheck
  restart: unless-stopped
  stop_grace_period: 35s # longer than stop_timeout

x-config: &config ./compose/cssl.conf:/etc/cssl/cssl.conf:ro

services:
  # The only container that ever sees the CA's key.
  first-start:
    <<: *confined
    build: *build
    command: [first-start]
    network_mode: none
    volumes:
      - authority:/volumes/authority
      - operator:/volumes/operator
      - gagent:/volumes/gagent
      - hagent:/volumes/hagent
      - dagent:/volumes/dagent
      - acme:/volumes/acme
      - site:/volumes/site

  gagent:
    <<: *agent
    command: [cssl-gagent, -c, /etc/cssl/cssl.conf, --metrics, ":9400"]
    volumes: [*config, "gagent:/etc/cssl/creds:ro"]
    networks: [front, cluster]
    ports:
      - ${CSSL_LISTEN:-127.0.0.1:8443}:8443
      - ${CSSL_STATUS:-127.0.0.1:9400}:9400
    depends_on:
      hagent: { condition: service_healthy }
      dagent: { condition: service_healthy }

  hagent:
    <<: *agent
    command: [cssl-hagent, -c, /etc/cssl/cssl.conf, --metrics, ":9400"]
    volumes: [*config, "hagent:/etc/cssl/creds:ro", "site:/etc/cssl/tls:ro"]
    networks: [cluster]
    cpu_shares: 256 # of 1024: when the CPU is short, established connections come first
    deploy: { replicas: 2 }
    depends_on:
      first-start: { condition: service_completed_successfully }

  dagent:
    <<: *agent
    command: [cssl-dagent, -c, /etc/cssl/cssl.conf, --metrics, ":9400"]
    volumes: [*config, "dagent:/etc/cssl/creds:ro"]
    networks: [cluster, back]
    deploy: { replicas: 2 }
    depends_on:
      first-start: { condition: service_completed_successfully }
      backend: { condition: service_healthy }

  # For a config with a domain: docker compose --profile acme up -d
  acme:
    <<: *confined
    build: *build
    profiles: [acme]
    command: [cssl, acme, -c, /etc/cssl/cssl.conf]
    restart: unless-stopped
    volumes: [*config, "acme:/etc/cssl/creds:ro", "acme-state:/var/lib/cssl"]
    networks: [cluster, outside]
    depends_on:
      gagent: { condition: service_healthy }

  backend:
    <<: *confined
    build: { <<: *build, target: backend }
    tmpfs: [/tmp]
    networks: [back]
    restart: unless-stopped
    healthcheck: { <<: *healthcheck, test: [CMD, healthy, "8080"] }

  # docker compose run --rm cssl status
  cssl:
    <<: *confined
    build: *build
    profiles: [tools]
    entrypoint: [sh, -c, 'exec cssl "$$@" -c /etc/cssl/cssl.conf', cssl]
    command: [status]
    volumes: [*config, "operator:/etc/cssl/creds"]
    networks: [cluster]

  # docker compose run --rm load
  load:
    <<: *confined
    build: { <<: *build, target: load }
    profiles: [load]
    environment: [LOAD_SECONDS, LOAD_CONNECTIONS, LOAD_RATE]
    networks: [front]
    depends_on:
      gagent: { condition: service_healthy }

networks:
  front:
  outside: # the way to the CA
  cluster: { internal: true }
  back: { internal: true }

volumes:
  authority:
  operator:
  gagent:
  hagent:
  dagent:
  acme:
  acme-state:
  site:
