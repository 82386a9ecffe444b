/* A [backend NAME] section. */
#pragma once

#include "common/base/buffer.h"
#include "common/config/types.h"

enum server_balance { SERVERS_ROUND_ROBIN, SERVERS_LEAST_CONNECTIONS, SERVERS_SOURCE, SERVERS_COOKIE };
enum check_kind { CHECK_NONE, CHECK_TCP, CHECK_HTTP, CHECK_GRPC };
enum backend_protocol { BACKEND_HTTP1, BACKEND_HTTP2 };
enum send_proxy { SEND_PROXY_NO, SEND_PROXY_V1, SEND_PROXY_V2 };

enum { COOKIE_NAME_MAX = 128, STATUS_MAX = 599 };

struct status_set {
    uint64_t bits[STATUS_MAX / 64 + 1];
};

static inline bool status_set_has(const struct status_set *set, unsigned status) {
    return status <= STATUS_MAX && set->bits[status / 64] >> status % 64 & 1;
}

struct config_backend {
    const char *name;
    struct config_place place;
    struct config_endpoints servers; /* server */
    enum server_balance balance;     /* round_robin */
    struct config_text cookie_name;  /* unset: cssl_NAME */
    struct config_text cookie_secret;
    enum backend_protocol protocol; /* http/1.1, or h2 */
    enum send_proxy send_proxy;     /* no; for tcp mode */
    uint32_t connect_timeout;       /* 5s */
    uint32_t response_timeout;      /* 60s until the response's head */
    struct config_text error_page;  /* unset: a short text */
    bool continue_downloads;        /* yes */
    uint32_t connect_retries;       /* 2 more servers */
    uint32_t tcp_keepalive;         /* 0: off */
    uint32_t max_connections;       /* in use per server and process; 0: no limit */
    uint32_t max_queue;             /* 1,024 */
    uint32_t queue_timeout;         /* 30s */
    uint32_t max_idle;              /* 256 pooled connections per server and worker */
    uint32_t pool_timeout;          /* 30s that a pooled connection may stay unused */
    enum check_kind check;          /* none */
    struct config_text check_path;  /* / */
    struct config_text check_host;  /* unset: the server's name */
    struct config_texts check_status;
    struct status_set healthy_statuses; /* what that says; 2xx and 3xx if it is unset */
    struct config_text check_service;   /* unset: the whole server */
    uint32_t check_interval;            /* 2s */
    uint32_t check_timeout;             /* 2s */
    uint32_t check_rise, check_fall;    /* 2 and 3 */
    uint32_t eject_after;               /* 3 failures in a row; 0: never */
    uint32_t eject_for;                 /* 10s */
    bool tls;                           /* no */
    struct config_text tls_ca;          /* unset: the system's trust store */
    struct config_text tls_name;        /* unset: the server's name or address */
    struct config_text tls_certificate; /* unset: none is shown */
    struct config_text tls_key;         /* unset: in the certificate's file */
    bool require_close_notify;          /* yes */
};

/* Appends the backend's error page, if it has one. */
bool config_read_error_page(const struct config_backend *backend, struct buffer *page, struct error *error);
