/* The cluster's config file, read into an immutable snapshot that threads share by reference.
 * Durations are in milliseconds, sizes in bytes; paths are absolute, and NULL when unset. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/log.h"
#include "common/base/role.h"
#include "common/net/address.h"

enum { CONFIG_NAME_SIZE = 65, CONFIG_FILE_MAX = 16 * 1024 * 1024, REPLICAS_MAX = 8 };

struct config_place { /* where something was written, for error messages */
    const char *file;
    unsigned line; /* 0 for a default */
};

struct config_text {
    const char *text;
    struct config_place place;
};

struct config_texts {
    struct config_text *items;
    size_t count;
};

struct config_endpoint {
    struct endpoint endpoint;
    uint32_t weight; /* `server = ADDR weight=N`; 1 elsewhere */
    struct config_place place;
};

struct config_endpoints {
    struct config_endpoint *items;
    size_t count;
};

struct config_networks {
    struct ip_network *items;
    size_t count;
};

enum agent_balance { AGENTS_LEAST_LOAD, AGENTS_ROUND_ROBIN, AGENTS_SOURCE };
enum access_log_format { ACCESS_LOG_TEXT, ACCESS_LOG_JSON };

struct config_cluster {
    struct config_texts includes; /* every file that was read besides the first */
    struct config_text credentials;
    struct config_text state_dir;                      /* unset: $STATE_DIRECTORY, or else `credentials` */
    struct config_endpoints members[AGENT_ROLE_COUNT]; /* gagents, hagents, dagents */
    uint32_t replicas;                                 /* 0: all; otherwise at most REPLICAS_MAX */
    bool seal_data;                                    /* yes */
    enum agent_balance balance;                        /* least_load */
    struct config_endpoints nameserver;                /* at most one address, for members and backends */
    uint32_t dns_interval;                             /* 2s */
    uint32_t session_lease;                            /* 15s, at least 1s */
    uint32_t ticket_rotation;                          /* 1h */
    uint32_t ticket_lifetime;                          /* 12h */
    uint32_t stop_timeout;                             /* 30s: a graceful stop then cuts what is left */
    uint32_t auto_role_delay;                   /* 10s: an imbalance must last so long to turn a node */
    uint32_t certificate_poll;                  /* 5s: how often certificate files are checked for change */
    struct config_text users[AGENT_ROLE_COUNT]; /* gagent_user, ...: whom an agent started as root becomes */
    enum log_level log_level;                   /* info */
    struct config_text access_log;              /* a path, or "stdout"; unset: off */
    enum access_log_format access_log_format;   /* text */
    /* Limits, each per agent process. */
    uint32_t max_connections;             /* 1,000,000 */
    uint32_t max_connections_per_address; /* 65,536; 0: no limit. IPv6 counts by /64 */
    uint32_t max_handshake_rate;          /* per second; 0, the default: no limit */
    uint32_t max_handshake_queue;         /* 4,096 hellos waiting at an HAgent */
    uint32_t max_sessions;                /* 2,000,000 in a DAgent's table */
    uint64_t max_buffered;                /* 1g that a GAgent holds for slow clients */
};

enum server_balance { SERVERS_ROUND_ROBIN, SERVERS_LEAST_CONNECTIONS, SERVERS_SOURCE };
enum check_kind { CHECK_NONE, CHECK_TCP, CHECK_HTTP };
enum backend_protocol { BACKEND_HTTP1, BACKEND_HTTP2 };
enum send_proxy { SEND_PROXY_NO, SEND_PROXY_V1, SEND_PROXY_V2 };

struct config_backend {
    const char *name;
    struct config_place place;
    struct config_endpoints servers; /* server */
    enum server_balance balance;     /* round_robin */
    enum backend_protocol protocol;  /* http/1.1, or h2 */
    enum send_proxy send_proxy;      /* no; for tcp mode */
    uint32_t connect_timeout;        /* 5s */
    uint32_t response_timeout;       /* 60s until the response's head */
    uint32_t connect_retries;        /* 2 more servers */
    uint32_t max_idle;               /* 256 pooled connections per server and worker */
    uint32_t pool_timeout;           /* 30s that a pooled connection may stay unused */
    enum check_kind check;           /* none */
    struct config_text check_path;   /* / */
    struct config_text check_host;   /* unset: the server's name */
    uint32_t check_interval;         /* 2s */
    uint32_t check_timeout;          /* 2s */
    uint32_t check_rise, check_fall; /* 2 and 3 */
    uint32_t eject_after;            /* 3 failures in a row; 0: never */
    uint32_t eject_for;              /* 10s */
    bool tls;                        /* no */
    struct config_text tls_ca;       /* unset: the system's trust store */
    struct config_text tls_name;     /* unset: the server's name or address */
};

enum client_auth { CLIENT_AUTH_UNSET, CLIENT_AUTH_NONE, CLIENT_AUTH_OPTIONAL, CLIENT_AUTH_REQUIRED };

struct config_client_policy { /* client_auth, client_ca, client_crl */
    enum client_auth auth;    /* UNSET only in a route, which then follows its listener */
    struct config_text ca, crl;
};

/* Picks a backend, a client-certificate policy or both. It applies when each of its lists that is not empty
 * has a match; the policy covers the names in `sni` and `host`. Names are lower case and may start with "*.".
 */
struct config_route {
    const char *name;
    struct config_place place;
    struct config_texts listeners, sni, host, alpn;
    const struct config_backend *backend; /* NULL: only a policy */
    struct config_client_policy client;
};

enum listener_mode { MODE_HTTP, MODE_TCP };

struct config_listener {
    const char *name;
    struct config_place place;
    struct config_endpoints addresses; /* address, repeatable */
    enum listener_mode mode;
    const struct config_backend *backend; /* NULL if only routes name one */
    struct config_texts certificates, keys;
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
};

struct config {
    const char *path;
    struct config_cluster cluster;
    struct config_listener *listeners;
    size_t listener_count;
    struct config_backend *backends;
    size_t backend_count;
    struct config_route *routes;
    size_t route_count;
    const struct route_index *index; /* for routing.h */
};

/* Reads and checks the file, and opens no file that it names but those it includes. NULL on failure. */
const struct config *config_load(const char *path, struct error *error);
/* The same for text in memory; `path` is for messages and relative paths. */
const struct config *config_parse(struct bytes text, const char *path, struct error *error);
const struct config *config_ref(const struct config *config);
void config_unref(const struct config *config); /* accepts NULL */

/* Appends the value, quoted so that it reads back unchanged as a path, an address or an item of their lists.
 * False without memory, or if it holds a line break. */
MUST_CHECK bool config_quote(struct buffer *out, const char *value);
/* Whether a `key` is a provider's URI, such as pkcs11:..., and not a path. */
bool config_is_uri(const char *source);

/* A listener's `suites` and `groups` hold OpenSSL's names. */
static inline bool config_suite_is_tls13(const char *suite) {
    return strncmp(suite, "TLS_", 4) == 0;
}

static inline bool config_group_is_hybrid(const char *group) {
    return strstr(group, "MLKEM");
}

/* Puts "file:line: " in front of the error, and returns false. */
bool config_error_at(struct config_place place, struct error *error);
bool config_networks_contain(const struct config_networks *networks, const struct ip_port *place);
/* Whether both name the same CA and CRL files. */
bool config_same_trust(const struct config_client_policy *a, const struct config_client_policy *b);
