/* One address of one backend: what every thread knows of its health and load. It lives through reloads. */
#pragma once

#include "common/config/config.h"

struct server {
    /* These never change. */
    uint64_t id;
    uint64_t hash; /* of the address, and so the same on every DAgent */
    struct address address;
    char name[120];
    char host[254]; /* as the config wrote it; empty for a Unix socket */

    _Atomic bool listed; /* still in its pool */
    _Atomic bool down;   /* by the active check */
    _Atomic uint32_t references, active, failures_in_a_row;
    _Atomic uint64_t ejected_until_ms; /* by the monotonic clock, or 0 */
    _Atomic uint64_t connections, failures, ejections;

    /* The control thread's. */
    struct health_check *health_check;
    uint64_t generation; /* of the last server set that had it */
};

struct server *server_new(const struct address *address, const char *host); /* NULL without memory */
struct server *server_ref(struct server *server);
void server_unref(struct server *server); /* accepts NULL */

bool server_ejected(const struct server *server);
/* Passive ejection. One success ends it, and after it has run out one failure renews it. */
void server_succeeded(struct server *server, const struct config_backend *backend);
void server_failed(struct server *server, const struct config_backend *backend);
