/* One address of one backend: what every thread knows of its health and load. It survives reloads. */
#pragma once

#include <pthread.h>

#include "common/base/list.h"
#include "common/config/config.h"

struct server_error {
    char text[160];
};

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
    _Atomic uint64_t ejected_until_ms, no_route_until_ms; /* by the monotonic clock, or 0 */
    _Atomic uint64_t connections, failures, ejections;

    pthread_mutex_t lock; /* for the next two */
    struct server_error last_error;
    struct list common_idle; /* see idle_pool.h */

    uint64_t generation; /* of the last server set that had it; only for the control thread */
};

struct server *server_new(const struct address *address, const char *host); /* NULL without memory */
struct server *server_ref(struct server *server);
void server_unref(struct server *server); /* accepts NULL */
uint64_t server_hash_of(const struct address *address);

/* Adds one to `active`, unless that has reached `max`. 0 is no limit. */
MUST_CHECK bool server_acquire(struct server *server, uint32_t max);

/* Rises whenever any server goes down, comes up, is ejected or is restored, but not when an ejection expires.
 */
uint64_t servers_health_version(void);
void server_set_down(struct server *server, bool down);
bool server_ejected(const struct server *server);
bool server_lacks_route(const struct server *server);

/* Passive ejection. One success ends it, and after it has expired one failure renews it. */
void server_succeeded(struct server *server, const struct config_backend *backend);
void server_failed(struct server *server, const struct config_backend *backend, bool may_eject);
/* This machine has no route to it, so for `eject_for` every other server is tried first. */
void server_mark_no_route(struct server *server, const struct config_backend *backend);

/* Why its last connect or check failed, for `cssl status`. */
void server_note_error(struct server *server, const char *text);
struct server_error server_last_error(struct server *server);
