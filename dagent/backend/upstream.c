#include "dagent/backend/upstream.h"

#include "common/base/check.h"
#include "dagent/backend/connector.h"
#include "dagent/backend/idle_pool.h"
#include "dagent/backend/lingering_close.h"
#include "dagent/backend/pick.h"

/* NULL if none has room now; then the connector finds out why. */
static struct worker_server *first_choice(struct backend_worker *worker,
                                          const struct upstream_options *options) {
    pick_follow_set(worker);
    const struct pool *pool = server_set_pool(worker->set, options->backend);
    struct balance_query query = { .client = &options->client,
                                   .preferred = options->preferred,
                                   .avoided = options->avoided };
    return pool ? pick_server(worker, pool, &query).server : NULL;
}

/* It takes over the place on `server`, which may be NULL. */
static struct upstream *open_new(struct backend_worker *worker, const struct upstream_options *options,
                                 struct worker_server *server) {
    struct upstream *upstream = connection_new(worker);
    if (!upstream) {
        if (server)
            worker_server_release(server, 1);
        return NULL;
    }
    connection_set_server(upstream, server);
    upstream->reused = server && options->reuse != REUSE_NEVER &&
                       idle_pool_take_common(server, options->reuse, &upstream->transport);
    if (upstream->reused) {
        connection_establish(upstream);
    } else if (!connector_start(upstream, options)) {
        connection_free(upstream, false);
        return NULL;
    }
    return upstream;
}

struct upstream *upstream_open(struct backend_worker *backend_worker, const struct upstream_options *options,
                               const struct upstream_handler *handler, void *owner) {
    struct worker_server *server = first_choice(backend_worker, options);
    struct upstream *upstream = server ? idle_pool_take(server, options->reuse) : NULL;
    if (!upstream)
        upstream = open_new(backend_worker, options, server);
    if (upstream)
        upstream_set_owner(upstream, handler, owner);
    return upstream;
}

struct upstream *upstream_open_shared(struct backend_worker *backend_worker,
                                      const struct upstream_options *options) {
    struct worker_server *server = first_choice(backend_worker, options);
    if (!server)
        return open_new(backend_worker, options, NULL);
    struct upstream *shared = worker_server_find_shared(server, options->fits, options->fits_context);
    if (shared) {
        shared->load++; /* the place that was counted; the owner's next upstream_share confirms it */
        return shared;
    }
    return open_new(backend_worker, options, server);
}

void upstream_share(struct upstream *upstream, uint32_t streams, bool takes_more) {
    if (!list_linked(&upstream->sharing.node))
        list_append(&upstream->worker->shared, &upstream->sharing.node);
    connection_set_load(upstream, streams);
    connection_offer(upstream, takes_more);
}

void *upstream_owner(const struct upstream *upstream) {
    return upstream->owner;
}

void upstream_set_owner(struct upstream *upstream, const struct upstream_handler *handler, void *owner) {
    upstream->handler = handler;
    upstream->owner = owner;
}

bool upstream_reused(const struct upstream *upstream) {
    return upstream->reused;
}

const char *upstream_server(const struct upstream *upstream) {
    return upstream->server ? upstream->server->server->name : "";
}

uint64_t upstream_server_hash(const struct upstream *upstream) {
    return upstream->server ? upstream->server->server->hash : 0;
}

bool upstream_wanted(const struct upstream *upstream) {
    const struct worker_server *server = upstream->server;
    return connection_is_connecting(upstream) ||
           (server && server->member && !server->member->drained && server->server->listed &&
            !server->server->down && !upstream->sharing.surplus);
}

void upstream_write(struct upstream *upstream, const struct bytes *parts, size_t part_count) {
    if (connection_is_connecting(upstream)) {
        for (size_t i = 0; i < part_count && !upstream->held.shut && !upstream->held.lost; i++)
            upstream->held.lost = !buffer_append(&upstream->held.bytes, parts[i]);
    } else {
        transport_write(&upstream->transport, parts, part_count);
    }
    connection_update(upstream);
    if (upstream->backlog.held > 0)
        connections_cut_stalled(upstream->worker);
}

size_t upstream_backlog(const struct upstream *upstream) {
    return connection_backlog(upstream);
}

size_t upstream_undelivered(const struct upstream *upstream) {
    return connection_undelivered(upstream);
}

bool upstream_write_failed(const struct upstream *upstream) {
    return !connection_is_connecting(upstream) && upstream->transport.write_failed;
}

void upstream_shut(struct upstream *upstream) {
    connection_shut(upstream);
}

void upstream_pause(struct upstream *upstream, bool paused) {
    bool resumed = upstream->paused && !paused;
    upstream->paused = paused;
    if (resumed)
        connection_update(upstream);
}

/* NULL if nothing is to be recorded: the connector has already counted a failed connect. */
static const struct pool *pool_to_report_to(const struct upstream *upstream) {
    return upstream->server && upstream->transport.fd >= 0 ? upstream->server->pool : NULL;
}

void upstream_report(struct upstream *upstream, bool success) {
    const struct pool *pool = pool_to_report_to(upstream);
    if (pool && success) {
        server_succeeded(upstream->server->server, pool->backend);
    } else if (pool) {
        server_note_error(upstream->server->server, "it gave no valid response");
        server_failed(upstream->server->server, pool->backend, true);
    }
}

void upstream_report_suspect(struct upstream *upstream) {
    const struct pool *pool = pool_to_report_to(upstream);
    if (!pool)
        return;
    struct server *server = upstream->server->server;
    server_note_error(server, "a response was late or broken off");
    server_failed(server, pool->backend, pool_has_working_server_besides(pool, server));
}

static bool fit_for_reuse(const struct upstream *upstream) {
    const struct transport *transport = &upstream->transport;
    return upstream->state == CONNECTION_OPEN && !list_linked(&upstream->sharing.node) &&
           upstream_wanted(upstream) && buffer_len(&transport->out) == 0 && !transport->shutting &&
           !transport->write_failed && !transport_has_news(transport);
}

void upstream_release(struct upstream *upstream) {
    if (!fit_for_reuse(upstream) || !idle_pool_put(upstream))
        upstream_close(upstream, true);
}

void upstream_close(struct upstream *upstream, bool clean) {
    if (CHECK(upstream->state == CONNECTION_CONNECTING || upstream->state == CONNECTION_OPEN ||
              upstream->state == CONNECTION_FAILED))
        lingering_close(upstream, clean);
}

void upstream_abort(struct upstream *upstream) {
    if (!upstream)
        return;
    connector_cancel(upstream);
    connection_free(upstream, false);
}

static bool save_tls(const struct upstream *upstream, struct buffer *tls) {
    const struct transport *transport = &upstream->transport;
    return upstream->state == CONNECTION_OPEN && !transport->ssl && !transport->write_failed &&
           (!transport->records || (tls && tls_records_save(transport->records, tls)));
}

bool upstream_export(struct upstream *upstream, int *fd, struct buffer *backlog, struct buffer *tls) {
    if (!save_tls(upstream, tls))
        return false;
    struct transport transport;
    connection_take_transport(upstream, &transport);
    *fd = transport.fd;
    *backlog = transport.out;
    tls_records_free(transport.records);
    connection_free(upstream, false);
    return true;
}

bool upstream_describe(const struct upstream *upstream, int *fd, struct buffer *tls) {
    const struct transport *transport = &upstream->transport;
    *fd = transport->fd;
    return buffer_len(&transport->out) == 0 &&
           !(transport->records && tls_records_holds_bytes(transport->records)) && save_tls(upstream, tls);
}

static void find_imported_server(struct upstream *upstream, const char *backend) {
    struct backend_worker *worker = upstream->worker;
    struct address peer = { .len = sizeof peer.local };
    if (getpeername(upstream->transport.fd, &peer.any, &peer.len) != 0)
        return;
    uint64_t hash = server_hash_of(&peer);
    for (const struct pool *pool = worker->set->pools; pool < worker->set->pools + worker->set->pool_count;
         pool++) {
        const struct pool_server *member =
            !*backend || strcmp(backend, pool->backend->name) == 0 ? pool_find(pool, hash) : NULL;
        struct worker_server *server = member ? pick_entry(worker, pool, member) : NULL;
        if (server) {
            server->server->active++;
            connection_set_server(upstream, server);
            return;
        }
    }
}

struct upstream *upstream_import(struct backend_worker *backend_worker, const char *backend, int fd,
                                 struct buffer *backlog, struct bytes tls,
                                 const struct upstream_handler *handler, void *owner) {
    struct transport transport;
    if (!transport_adopt(&transport, fd, backlog, tls))
        return NULL;
    struct upstream *upstream = connection_new(backend_worker);
    if (!upstream) {
        transport_close(&transport, false);
        return NULL;
    }
    upstream->transport = transport;
    upstream_set_owner(upstream, handler, owner);
    find_imported_server(upstream, backend);
    connection_establish(upstream);
    return upstream;
}
