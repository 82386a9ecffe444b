/* A [listener NAME] section. */
#pragma once

#include "common/config/rules.h"

enum listener_mode { MODE_HTTP, MODE_TCP };

struct config_listener {
    const char *name;
    struct config_place place;
    struct config_endpoints addresses; /* address, repeatable */
    enum listener_mode mode;
    const struct config_backend *backend; /* NULL if only routes name one */
    struct config_texts certificates, keys, domains;
    struct config_text key_passphrase_file;
    struct config_text default_name;   /* whose certificate answers an unknown name; unset: the first one's */
    bool strict_sni;                   /* no */
    uint16_t min_version, max_version; /* 0x0303 and 0x0304 */
    struct config_texts suites, groups;
    struct config_texts alpn; /* h2, http/1.1 in http mode; none in tcp mode */
    uint32_t tickets;         /* 1 per handshake; 0 turns resumption off */
    struct config_client_policy client;
    struct config_networks accept_proxy;    /* these peers must send a PROXY header; no other may */
    struct config_networks trust_forwarded; /* these clients' forwarding and identity headers are kept */
    bool require_close_notify;              /* yes: in tcp mode, a bare FIN reaches the backend as a reset */
    uint32_t handshake_timeout;             /* 10s */
    uint32_t header_timeout;                /* 30s from a request's first byte to the end of its head */
    uint32_t idle_timeout;                  /* 5m without a byte, between HTTP/1.1 requests */
    uint32_t stream_timeout;                /* 1h without a byte at any other time */
    uint64_t max_header_size;               /* 64k; at most 128k */
    uint32_t max_streams;                   /* 128 per HTTP/2 connection */
    uint32_t tcp_keepalive;                 /* 0: off */
    struct config_endpoints redirect_from;  /* where plain HTTP is answered */
    uint32_t redirect_port;                 /* the port in those redirects */
    struct config_text acme_challenges;
    struct config_rules rules;
};

/* Whether a connection from that peer may go on. A trusted proxy may, as each of its requests is judged
 * instead. */
bool listener_admits_peer(const struct config_listener *listener, const struct ip_port *peer);
