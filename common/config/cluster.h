/* The [cluster] section. */
#pragma once

#include "common/base/log.h"
#include "common/base/role.h"
#include "common/base/sealing.h"
#include "common/config/types.h"

enum { REPLICAS_MAX = 8 };

enum agent_balance { AGENTS_LEAST_LOAD, AGENTS_ROUND_ROBIN, AGENTS_SOURCE };
enum keeper_use { KEEPER_IF_OFFERED, KEEPER_ALWAYS, KEEPER_NEVER };
enum access_log_format { ACCESS_LOG_TEXT, ACCESS_LOG_JSON };

struct config_cluster {
    struct config_texts includes; /* every file that was read besides the first */
    bool expand_variables;
    struct config_text credentials;
    struct config_text state_dir;                      /* unset: $STATE_DIRECTORY, or else `credentials` */
    struct config_endpoints members[AGENT_ROLE_COUNT]; /* gagents, hagents, dagents */
    uint32_t replicas;                                 /* 0: all; otherwise at most REPLICAS_MAX */
    enum sealing seal_data;                            /* auto */
    bool require_signed_cursors;                       /* no */
    enum agent_balance balance;                        /* least_load */
    struct config_endpoints nameserver;                /* at most one address, for members and backends */
    uint32_t dns_interval;                             /* 2s */
    uint32_t session_lease;                            /* 15s, at least 1s */
    uint32_t ticket_rotation;                          /* 1h */
    uint32_t ticket_lifetime;                          /* 12h */
    uint32_t stop_timeout;                             /* 30s: a graceful stop then cuts what is left */
    enum keeper_use keeper;                            /* auto */
    uint32_t auto_role_delay;                   /* 10s: how long an imbalance lasts before a role changes */
    uint32_t certificate_poll;                  /* 5s: how often certificate files are checked for change */
    struct config_text users[AGENT_ROLE_COUNT]; /* gagent_user, ...: what an agent started as root runs as */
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
