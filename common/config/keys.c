#include "common/config/keys.h"

#include "common/config/spelling.h"

#define SECONDS(count) ((uint64_t)(count)*1000)
#define DAYS(count) SECONDS((count)*86400)

/* clang-format off */
#define CHOICES(...) .choices = (const struct key_choice[]){ __VA_ARGS__, { NULL, 0 } }
#define RANGE(from, to) .min = (from), .max = (to)
#define TIMEOUT RANGE(1, DAYS(30))
#define INTERVAL RANGE(10, DAYS(30))
#define PORT(number) .default_port = (number)
#define PLAIN .min = 0
#define NAMED(key, field, kind, initial, details, text) \
    { .name = key, .offset = offsetof(SECTION, field), .size = sizeof(__typeof__(((SECTION *)0)->field)), \
      .type = KEY_##kind, .default_value = initial, .help = text, details }
#define KEY(field, kind, initial, details, text) \
    { .name = #field, .offset = offsetof(SECTION, field), .size = sizeof(__typeof__(((SECTION *)0)->field)), \
      .type = KEY_##kind, .default_value = initial, .help = text, details }

#define VERSIONS CHOICES({ "1.2", 0x0303 }, { "1.3", 0x0304 }, { "TLSv1.2", 0x0303 }, { "TLSv1.3", 0x0304 }, \
                         { "TLS1.2", 0x0303 }, { "TLS1.3", 0x0304 }, { "TLS 1.2", 0x0303 }, { "TLS 1.3", 0x0304 })
#define CLIENT_AUTHS CHOICES({ "none", CLIENT_AUTH_NONE }, { "optional", CLIENT_AUTH_OPTIONAL }, \
                             { "required", CLIENT_AUTH_REQUIRED }, { "require", CLIENT_AUTH_REQUIRED }, \
                             { "no", CLIENT_AUTH_NONE }, { "off", CLIENT_AUTH_NONE })

/* Only ECDHE with an AEAD that a DAgent implements. The values are IANA's. */
static const struct key_choice suites[] = {
    { "TLS_AES_128_GCM_SHA256", 0x1301 },
    { "TLS_AES_256_GCM_SHA384", 0x1302 },
    { "TLS_CHACHA20_POLY1305_SHA256", 0x1303 },
    { "ECDHE-ECDSA-AES128-GCM-SHA256", 0xc02b }, { "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 0xc02b },
    { "ECDHE-RSA-AES128-GCM-SHA256", 0xc02f },   { "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 0xc02f },
    { "ECDHE-ECDSA-AES256-GCM-SHA384", 0xc02c }, { "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 0xc02c },
    { "ECDHE-RSA-AES256-GCM-SHA384", 0xc030 },   { "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0xc030 },
    { "ECDHE-ECDSA-CHACHA20-POLY1305", 0xcca9 }, { "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca9 },
    { "ECDHE-RSA-CHACHA20-POLY1305", 0xcca8 },   { "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca8 },
    { NULL, 0 },
};

static const struct key_choice groups[] = {
    { "X25519MLKEM768", 0x11ec }, { "SecP256r1MLKEM768", 0x11eb }, { "SecP384r1MLKEM1024", 0x11ed },
    { "X25519", 29 }, { "X448", 30 },
    { "P-256", 23 }, { "P256", 23 }, { "secp256r1", 23 }, { "prime256v1", 23 },
    { "P-384", 24 }, { "P384", 24 }, { "secp384r1", 24 },
    { "P-521", 25 }, { "P521", 25 }, { "secp521r1", 25 },
    { NULL, 0 },
};

#define SECTION struct config_cluster
static const struct config_key cluster_keys[] = {
    NAMED("include", includes, INCLUDES, NULL, PLAIN,
          "More files to read, each with its own relative paths. `[cluster]` keys here replace theirs."),
    KEY(credentials, PATH, NULL, PLAIN, "The folder that `cssl init` made."),
    KEY(state_dir, PATH, NULL, PLAIN,
        "Where agents keep revocations and roles. Unset: `$STATE_DIRECTORY`, or else `credentials`."),
    NAMED("gagents", members[ROLE_GAGENT], ADDRESSES, NULL, PORT(7400),
          "The GAgents. A DNS name stands for all its addresses. The port defaults to 7400."),
    NAMED("hagents", members[ROLE_HAGENT], ADDRESSES, NULL, PORT(7401),
          "The HAgents. The port defaults to 7401."),
    NAMED("dagents", members[ROLE_DAGENT], ADDRESSES, NULL, PORT(7402),
          "The DAgents. The port defaults to 7402."),
    { "replicas", offsetof(SECTION, replicas), sizeof(uint32_t), KEY_COUNT, "all",
      "How many DAgents get each session's keys.", RANGE(1, REPLICAS_MAX), CHOICES({ "all", 0 }) },
    KEY(seal_data, SWITCH, "yes", PLAIN,
        "Whether clients' records get a second layer of encryption on a GAgent's network links."),
    KEY(balance, CHOICE, "least_load",
        CHOICES({ "least_load", AGENTS_LEAST_LOAD }, { "round_robin", AGENTS_ROUND_ROBIN },
                { "source", AGENTS_SOURCE }, { "roundrobin", AGENTS_ROUND_ROBIN }),
        "How a GAgent picks an HAgent and a DAgent."),
    KEY(nameserver, ADDRESSES, NULL, PORT(53),
        "One DNS server for members and backends. Unset: the system's."),
    KEY(dns_interval, DURATION, "2s", INTERVAL, "How often names are resolved again."),
    KEY(session_lease, DURATION, "15s", RANGE(SECONDS(1), DAYS(1)),
        "How long a DAgent keeps a standby session that no GAgent renews."),
    KEY(ticket_rotation, DURATION, "1h", RANGE(100, DAYS(7)), "How often an HAgent makes a new ticket key."),
    KEY(ticket_lifetime, DURATION, "12h", RANGE(SECONDS(1), DAYS(7)), "How long a ticket can be resumed."),
    KEY(stop_timeout, DURATION, "30s", RANGE(0, DAYS(30)),
        "When a graceful stop cuts what is left."),
    KEY(auto_role_delay, DURATION, "10s", TIMEOUT, "How long an imbalance must last to turn an `auto` node."),
    KEY(certificate_poll, DURATION, "5s", INTERVAL, "How often certificate files are checked for change."),
    NAMED("gagent_user", users[ROLE_GAGENT], TEXT, NULL, PLAIN, "Whom a GAgent started as root becomes."),
    NAMED("hagent_user", users[ROLE_HAGENT], TEXT, NULL, PLAIN, "Whom an HAgent started as root becomes."),
    NAMED("dagent_user", users[ROLE_DAGENT], TEXT, NULL, PLAIN, "Whom a DAgent started as root becomes."),
    KEY(log_level, CHOICE, "info",
        CHOICES({ "error", LEVEL_ERROR }, { "warning", LEVEL_WARNING }, { "info", LEVEL_INFO },
                { "debug", LEVEL_DEBUG }, { "warn", LEVEL_WARNING }),
        "The least important messages that reach the error log."),
    KEY(access_log, PATH, "off", CHOICES({ "stdout", 1 }, { "off", 0 }, { "no", 0 }, { "none", 0 }),
        "Where each DAgent writes its access log."),
    KEY(access_log_format, CHOICE, "text", CHOICES({ "text", ACCESS_LOG_TEXT }, { "json", ACCESS_LOG_JSON }),
        "The form of its lines."),
    KEY(max_connections, COUNT, "1,000,000", RANGE(1, 100000000), "Open client connections per GAgent."),
    KEY(max_connections_per_address, COUNT, "65,536", RANGE(0, 100000000),
        "The same from one IPv4 address or IPv6 /64. 0: no limit."),
    KEY(max_handshake_rate, COUNT, "0", RANGE(0, 100000000),
        "New handshakes per second and GAgent. 0: no limit."),
    KEY(max_handshake_queue, COUNT, "4,096", RANGE(1, 1000000), "Hellos that may wait at an HAgent."),
    KEY(max_sessions, COUNT, "2,000,000", RANGE(1, 100000000), "Sessions in a DAgent's table."),
    KEY(max_buffered, SIZE, "1g", RANGE(64 * KIB, (uint64_t)1 << 40),
        "Bytes that a GAgent holds for slow clients."),
};
#undef SECTION

#define SECTION struct config_listener
static const struct config_key listener_keys[] = {
    NAMED("address", addresses, ADDRESSES, NULL, PLAIN, "Where clients connect. Required."),
    KEY(mode, CHOICE, "http", CHOICES({ "http", MODE_HTTP }, { "tcp", MODE_TCP }),
        "`http` proxies requests; `tcp` relays any protocol."),
    KEY(backend, BACKEND, NULL, PLAIN, "The backend for whatever no route claims."),
    NAMED("certificate", certificates, PATHS, NULL, PLAIN, "Files, folders or globs. Required."),
    NAMED("key", keys, SOURCES, NULL, PLAIN,
          "Files, folders, globs or provider URIs, for keys that are not in or beside their certificate."),
    KEY(key_passphrase_file, PATH, NULL, PLAIN,
        "Its first line opens encrypted keys, and is the PIN for provider URIs."),
    KEY(default_name, HOST, NULL, PLAIN,
        "Whose certificate answers an unknown name or none. Unset: the first certificate's."),
    KEY(strict_sni, SWITCH, "no", PLAIN, "Refuse a client that sends an unknown name or none."),
    KEY(min_version, CHOICE, "1.2", VERSIONS, "The oldest TLS version."),
    KEY(max_version, CHOICE, "1.3", VERSIONS, "The newest TLS version."),
    KEY(suites, CHOICES,
        "TLS_AES_128_GCM_SHA256, TLS_AES_256_GCM_SHA384, TLS_CHACHA20_POLY1305_SHA256, "
        "ECDHE-ECDSA-AES128-GCM-SHA256, ECDHE-RSA-AES128-GCM-SHA256, ECDHE-ECDSA-AES256-GCM-SHA384, "
        "ECDHE-RSA-AES256-GCM-SHA384, ECDHE-ECDSA-CHACHA20-POLY1305, ECDHE-RSA-CHACHA20-POLY1305",
        .choices = suites, "Cipher suites of both versions, best first, by OpenSSL's or IANA's names."),
    KEY(groups, CHOICES, "X25519MLKEM768, X25519, P-256, P-384", .choices = groups,
        "Key exchange groups, best first. Those with ML-KEM are left out where OpenSSL lacks them."),
    KEY(alpn, WORDS, NULL, PLAIN,
        "Protocols to offer, best first, or `none`. Unset: `h2, http/1.1` in http mode, `none` in tcp mode."),
    KEY(tickets, COUNT, "1", RANGE(0, 8), "Session tickets per TLS 1.3 handshake. 0 turns all resumption off."),
    NAMED("client_auth", client.auth, CHOICE, "none", CLIENT_AUTHS, "Whether clients show a certificate."),
    NAMED("client_ca", client.ca, PATH, NULL, PLAIN, "The CAs that issue client certificates."),
    NAMED("client_crl", client.crl, PATH, NULL, PLAIN, "Their revocation lists, in one file."),
    KEY(accept_proxy, NETWORKS, NULL, PLAIN, "These peers must send a PROXY header; no other may."),
    KEY(trust_forwarded, NETWORKS, NULL, PLAIN, "These clients' forwarding and identity headers are kept."),
    KEY(require_close_notify, SWITCH, "yes", PLAIN,
        "In tcp mode, a FIN without close_notify reaches the backend as a reset."),
    KEY(handshake_timeout, DURATION, "10s", TIMEOUT, "From accepting a connection to the end of its handshake."),
    KEY(header_timeout, DURATION, "30s", TIMEOUT, "From a request's first byte to the end of its head."),
    KEY(idle_timeout, DURATION, "5m", TIMEOUT, "Without a byte, while no request is open."),
    KEY(stream_timeout, DURATION, "1h", TIMEOUT, "Without a byte, at any other time."),
    KEY(max_header_size, SIZE, "64k", RANGE(KIB, 128 * KIB), "The largest head of a request or response."),
    KEY(max_streams, COUNT, "128", RANGE(1, 10000), "Open streams per HTTP/2 connection."),
};
#undef SECTION

#define SECTION struct config_backend
static const struct config_key backend_keys[] = {
    NAMED("server", servers, SERVERS, NULL, RANGE(1, 1000),
          "The servers. A DNS name stands for all its addresses. Required."),
    KEY(balance, CHOICE, "round_robin",
        CHOICES({ "round_robin", SERVERS_ROUND_ROBIN }, { "least_connections", SERVERS_LEAST_CONNECTIONS },
                { "source", SERVERS_SOURCE }, { "roundrobin", SERVERS_ROUND_ROBIN },
                { "leastconn", SERVERS_LEAST_CONNECTIONS }, { "least_conn", SERVERS_LEAST_CONNECTIONS }),
        "How a server is picked."),
    KEY(protocol, CHOICE, "http/1.1",
        CHOICES({ "http/1.1", BACKEND_HTTP1 }, { "h2", BACKEND_HTTP2 }, { "http/2", BACKEND_HTTP2 },
                { "http2", BACKEND_HTTP2 }, { "h2c", BACKEND_HTTP2 }),
        "What the servers speak in http mode."),
    KEY(send_proxy, CHOICE, "no",
        CHOICES({ "no", SEND_PROXY_NO }, { "v1", SEND_PROXY_V1 }, { "v2", SEND_PROXY_V2 },
                { "off", SEND_PROXY_NO }, { "false", SEND_PROXY_NO }, { "none", SEND_PROXY_NO }),
        "The PROXY header that starts each connection in tcp mode."),
    KEY(connect_timeout, DURATION, "5s", TIMEOUT, "For connecting to one server."),
    KEY(response_timeout, DURATION, "60s", TIMEOUT, "Until the head of the response."),
    KEY(connect_retries, COUNT, "2", RANGE(0, 16), "More servers to try after a connect fails."),
    KEY(max_idle, COUNT, "256", RANGE(0, 1000000), "Pooled connections per server and worker."),
    KEY(pool_timeout, DURATION, "30s", TIMEOUT, "How long a pooled connection may stay unused."),
    KEY(check, CHOICE, "none",
        CHOICES({ "none", CHECK_NONE }, { "tcp", CHECK_TCP }, { "http", CHECK_HTTP }, { "no", CHECK_NONE },
                { "off", CHECK_NONE }),
        "The active health check."),
    KEY(check_path, TEXT, "/", PLAIN, "What an HTTP check requests."),
    KEY(check_host, TEXT, NULL, PLAIN, "Its Host header. Unset: the server's name."),
    KEY(check_interval, DURATION, "2s", INTERVAL, "Between checks."),
    KEY(check_timeout, DURATION, "2s", TIMEOUT, "For one check."),
    KEY(check_rise, COUNT, "2", RANGE(1, 1000), "Good checks in a row that bring a server back."),
    KEY(check_fall, COUNT, "3", RANGE(1, 1000), "Bad checks in a row that take it out."),
    KEY(eject_after, COUNT, "3", RANGE(0, 1000000), "Failures in a row that eject a server. 0: never."),
    KEY(eject_for, DURATION, "10s", TIMEOUT, "How long it stays ejected."),
    KEY(tls, SWITCH, "no", PLAIN, "Speak TLS to the servers, and verify them."),
    KEY(tls_ca, PATH, NULL, PLAIN, "The CAs to verify them by. Unset: the system's."),
    KEY(tls_name, TEXT, NULL, PLAIN, "The name to send and verify. Unset: the server's name or address."),
};
#undef SECTION

#define SECTION struct config_route
static const struct config_key route_keys[] = {
    NAMED("listener", listeners, WORDS, NULL, PLAIN, "The listeners that it applies to. Unset: all."),
    KEY(sni, HOSTS, NULL, PLAIN, "Match the name in the handshake."),
    KEY(host, HOSTS, NULL, PLAIN, "Match the request's Host. Such a route never applies in tcp mode."),
    KEY(alpn, WORDS, NULL, PLAIN, "Match the negotiated protocol."),
    KEY(backend, BACKEND, NULL, PLAIN, "Where matching traffic goes."),
    NAMED("client_auth", client.auth, CHOICE, NULL, CLIENT_AUTHS,
          "Replaces the listener's for the names in `sni` and `host`."),
    NAMED("client_ca", client.ca, PATH, NULL, PLAIN, "The CAs for these names. Unset: the listener's, with its CRLs."),
    NAMED("client_crl", client.crl, PATH, NULL, PLAIN, "Their revocation lists, in one file."),
};
#undef SECTION
/* clang-format on */

const struct config_section config_sections[SECTION_KIND_COUNT] = {
    [SECTION_CLUSTER] = { "cluster", cluster_keys, ARRAY_LEN(cluster_keys) },
    [SECTION_LISTENER] = { "listener", listener_keys, ARRAY_LEN(listener_keys) },
    [SECTION_BACKEND] = { "backend", backend_keys, ARRAY_LEN(backend_keys) },
    [SECTION_ROUTE] = { "route", route_keys, ARRAY_LEN(route_keys) },
};

const struct config_key *keys_find(enum section_kind kind, const char *name) {
    const struct config_section *section = &config_sections[kind];
    for (size_t i = 0; i < section->key_count; i++)
        if (spelling_same(name, section->keys[i].name))
            return &section->keys[i];
    return NULL;
}

const char *keys_choice_name(const struct config_key *key, unsigned value) {
    const struct key_choice *choice = key->choices;
    while (choice->word && choice->value != value)
        choice++;
    return choice->word;
}
