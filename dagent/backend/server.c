#include "dagent/backend/server.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/hash.h"

static _Atomic uint64_t health_version;

uint64_t server_hash_of(const struct address *address) {
    return hash_bytes(bytes_of_text(address_format(address).text), 0);
}

struct server *server_new(const struct address *address, const char *host) {
    static _Atomic uint64_t last_id;
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return NULL;
    server->id = ++last_id;
    server->address = *address;
    (void)snprintf(server->name, sizeof server->name, "%.119s", address_format(address).text);
    (void)snprintf(server->host, sizeof server->host, "%s", host);
    server->hash = server_hash_of(address);
    server->listed = true;
    server->references = 1;
    pthread_mutex_init(&server->lock, NULL);
    list_init(&server->common_idle);
    return server;
}

struct server *server_ref(struct server *server) {
    server->references++;
    return server;
}

void server_unref(struct server *server) {
    if (!server || --server->references > 0)
        return;
    pthread_mutex_destroy(&server->lock);
    free(server);
}

bool server_acquire(struct server *server, uint32_t max) {
    if (max == 0) {
        server->active++;
        return true;
    }
    for (uint32_t active = server->active; active < max;) {
        if (atomic_compare_exchange_weak(&server->active, &active, active + 1))
            return true;
    }
    return false;
}

uint64_t servers_health_version(void) {
    return health_version;
}

void server_set_down(struct server *server, bool down) {
    if (atomic_exchange(&server->down, down) != down)
        health_version++;
}

static bool lies_ahead(uint64_t time_ms) {
    return time_ms != 0 && clock_monotonic_ms() < time_ms;
}

bool server_ejected(const struct server *server) {
    return lies_ahead(server->ejected_until_ms);
}

bool server_lacks_route(const struct server *server) {
    return lies_ahead(server->no_route_until_ms);
}

void server_succeeded(struct server *server, const struct config_backend *backend) {
    if (server->failures_in_a_row == 0 && server->ejected_until_ms == 0 && server->no_route_until_ms == 0)
        return; /* the usual case writes nothing that other workers read */
    server->failures_in_a_row = 0;
    if ((atomic_exchange(&server->ejected_until_ms, 0) | atomic_exchange(&server->no_route_until_ms, 0)) == 0)
        return;
    health_version++;
    log_info("backend %s: server %s answers again", backend->name, server->name);
}

void server_failed(struct server *server, const struct config_backend *backend, bool may_eject) {
    server->failures++;
    uint32_t in_a_row = ++server->failures_in_a_row;
    if (!may_eject || backend->eject_after == 0 || in_a_row < backend->eject_after)
        return;
    uint64_t now_ms = clock_monotonic_ms();
    if (atomic_exchange(&server->ejected_until_ms, now_ms + backend->eject_for) > now_ms)
        return;
    health_version++;
    server->ejections++;
    log_warning("backend %s: server %s is ejected for %" PRIu32 " ms after %" PRIu32
                " failures in a row; check that it runs",
                backend->name, server->name, backend->eject_for, in_a_row);
}

void server_mark_no_route(struct server *server, const struct config_backend *backend) {
    server->no_route_until_ms = clock_monotonic_ms() + backend->eject_for;
    health_version++;
}

void server_note_error(struct server *server, const char *text) {
    pthread_mutex_lock(&server->lock);
    (void)snprintf(server->last_error.text, sizeof server->last_error.text, "%s", text);
    pthread_mutex_unlock(&server->lock);
}

struct server_error server_last_error(struct server *server) {
    pthread_mutex_lock(&server->lock);
    struct server_error error = server->last_error;
    pthread_mutex_unlock(&server->lock);
    return error;
}
