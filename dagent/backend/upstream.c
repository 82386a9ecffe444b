/* An established connection's events. Each makes at most one callback, last, since that may free it. */
#include <stdlib.h>

#include "common/net/socket.h"
#include "dagent/backend/internal.h"

static void upstream_list_offer(struct upstream *upstream) {
    list_remove(&upstream->offer);
    if (upstream->takes_more && upstream->state)
        list_append(&upstream->state->open, &upstream->offer);
}

void upstream_set_server(struct upstream *upstream, struct server_state *state) {
    list_remove(&upstream->offer);
    if (state) {
        state->references++;
        state->candidate.server->active += upstream->load;
    }
    if (upstream->state) {
        upstream->state->candidate.server->active -= upstream->load;
        server_state_unref(upstream->state);
    }
    upstream->state = state;
    upstream_list_offer(upstream);
}

void upstream_set_load(struct upstream *upstream, uint32_t load) {
    if (upstream->state && load != upstream->load)
        upstream->state->candidate.server->active += load - upstream->load;
    upstream->load = load;
}

static bool event_want(struct event *event, bool *added, bool wanted) {
    if (*added == wanted)
        return true;
    if (wanted && event_add(event, NULL) != 0)
        return false;
    if (!wanted)
        event_del(event);
    *added = wanted;
    return true;
}

bool upstream_wait_for(struct upstream *upstream, bool reading, bool writing) {
    return event_want(&upstream->readable, &upstream->reading, reading) &&
           event_want(&upstream->writable, &upstream->writing, writing);
}

static bool upstream_listens(const struct upstream *upstream) {
    return !upstream->paused && !upstream->end_told;
}

void upstream_update_events(struct upstream *upstream) {
    struct transport *transport = &upstream->transport;
    bool backlog = buffer_len(&transport->out) > 0;
    upstream->drained_owed |= upstream->writing && !backlog;
    /* A pause leaves the event alone until it fires: most pauses are over by then. */
    if (!upstream_wait_for(upstream, upstream->reading || upstream_listens(upstream), backlog)) {
        upstream->drained_owed |= backlog;
        transport_break(transport);
        upstream_wait_for(upstream, false, false);
    }
    if (upstream->drained_owed || (upstream_listens(upstream) && transport_has_news(transport)))
        deferred_schedule(upstream_scheduler(upstream), &upstream->resume);
}

static void upstream_receive(struct upstream *upstream) {
    const struct upstream_handler *handler = upstream->handler;
    size_t room = UPSTREAM_READ_MAX;
    if (upstream_listens(upstream) && handler->room) {
        room = handler->room(upstream->owner);
        upstream->paused = room == 0;
    }
    if (!upstream_listens(upstream)) {
        upstream_wait_for(upstream, false, upstream->writing);
        return;
    }
    uint8_t *scratch = upstream->backend_worker->scratch;
    size_t len = transport_read(&upstream->transport, scratch, MIN(room, UPSTREAM_READ_MAX));
    upstream->end_told = len == 0 && upstream->transport.ended;
    upstream_update_events(upstream);
    if (len > 0)
        handler->on_data(upstream->owner, bytes_of(scratch, len));
    else if (upstream->end_told)
        handler->on_end(upstream->owner, upstream->transport.end);
}

static void on_resume(struct deferred *deferred) {
    struct upstream *upstream = CONTAINER_OF(deferred, struct upstream, resume);
    if (upstream->connector) {
        connector_continue(upstream);
    } else if (upstream->drained_owed) {
        upstream->drained_owed = false;
        upstream_update_events(upstream);
        if (upstream->handler->on_drained && upstream_backlog(upstream) == 0)
            upstream->handler->on_drained(upstream->owner);
    } else if (transport_has_news(&upstream->transport)) {
        upstream_receive(upstream);
    }
}

static void on_ready(evutil_socket_t fd UNUSED, short what, void *argument) {
    struct upstream *upstream = argument;
    if (upstream->connector) {
        connector_continue(upstream);
    } else if (what & EV_READ) {
        upstream_receive(upstream);
    } else {
        transport_flush(&upstream->transport);
        upstream_update_events(upstream);
    }
}

void upstream_attach_events(struct upstream *upstream) {
    struct event_base *base = upstream->backend_worker->loop->base;
    event_assign(&upstream->readable, base, upstream->transport.fd, EV_READ | EV_PERSIST, on_ready, upstream);
    event_assign(&upstream->writable, base, upstream->transport.fd, EV_WRITE | EV_PERSIST, on_ready,
                 upstream);
}

static struct upstream *upstream_new(struct backend_worker *backend_worker) {
    struct upstream *upstream = calloc(1, sizeof *upstream);
    if (!upstream)
        return NULL;
    upstream->backend_worker = backend_worker;
    upstream->transport.fd = -1;
    upstream->load = 1;
    upstream->resume.run = on_resume;
    return upstream;
}

void upstream_destroy(struct upstream *upstream, bool clean) {
    idle_pool_forget(upstream);
    closing_forget(upstream);
    upstream_unshare(upstream);
    deferred_cancel(&upstream->resume);
    upstream_wait_for(upstream, false, false);
    transport_close(&upstream->transport, clean);
    connector_free(upstream->connector);
    upstream_set_server(upstream, NULL);
    free(upstream);
}

static struct server_state *pick_server(struct backend_worker *backend_worker,
                                        const struct upstream_options *request) {
    backend_worker_refresh(backend_worker);
    const struct pool *pool = server_set_pool(backend_worker->set, request->backend);
    if (!pool)
        return NULL;
    return backend_worker_pick(backend_worker, pool,
                               &(struct balance_query){ .balance = pool->backend->balance,
                                                        .client = &request->client,
                                                        .preferred = request->preferred,
                                                        .avoided = request->avoided });
}

static struct upstream *upstream_connect(struct backend_worker *backend_worker,
                                         const struct upstream_options *request, struct server_state *state) {
    struct upstream *upstream = upstream_new(backend_worker);
    if (upstream && connector_begin(upstream, request, state))
        return upstream;
    upstream_abort(upstream);
    return NULL;
}

struct upstream *upstream_open(struct backend_worker *backend_worker, const struct upstream_options *request,
                               const struct upstream_handler *handler, void *owner) {
    struct server_state *state = pick_server(backend_worker, request);
    struct upstream *upstream = state ? idle_pool_take(state, request->reuse) : NULL;
    if (!upstream)
        upstream = upstream_connect(backend_worker, request, state);
    if (upstream)
        upstream_set_owner(upstream, handler, owner);
    return upstream;
}

struct upstream *upstream_open_shared(struct backend_worker *backend_worker,
                                      const struct upstream_options *request) {
    struct server_state *state = pick_server(backend_worker, request);
    if (state) {
        LIST_EACH (node, &state->open) {
            struct upstream *upstream = CONTAINER_OF(node, struct upstream, offer);
            if (!upstream_write_failed(upstream) && !upstream->transport.ended)
                return upstream;
        }
    }
    return upstream_connect(backend_worker, request, state);
}

void upstream_share(struct upstream *upstream, uint32_t streams, bool takes_more) {
    if (!list_linked(&upstream->node))
        list_append(&upstream->backend_worker->shared, &upstream->node);
    upstream_set_load(upstream, streams);
    if (takes_more != upstream->takes_more) {
        upstream->takes_more = takes_more;
        upstream_list_offer(upstream);
    }
}

void upstream_unshare(struct upstream *upstream) {
    upstream->takes_more = false;
    list_remove(&upstream->offer);
    list_remove(&upstream->node);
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
    return upstream->state ? upstream->state->candidate.server->name : "";
}

uint64_t upstream_server_hash(const struct upstream *upstream) {
    return upstream->state ? upstream->state->candidate.server->hash : 0;
}

bool upstream_wanted(const struct upstream *upstream) {
    const struct server *server = upstream->state ? upstream->state->candidate.server : NULL;
    return upstream->connector || (server && server->listed && !server->down);
}

void upstream_write(struct upstream *upstream, const struct bytes *parts, size_t part_count) {
    if (upstream->connector) {
        connector_hold(upstream->connector, parts, part_count);
    } else if (upstream->transport.fd >= 0) {
        transport_write(&upstream->transport, parts, part_count);
        upstream_update_events(upstream);
    }
}

size_t upstream_backlog(const struct upstream *upstream) {
    return upstream->connector ? connector_backlog(upstream->connector)
                               : buffer_len(&upstream->transport.out);
}

bool upstream_write_failed(const struct upstream *upstream) {
    return !upstream->connector && upstream->transport.write_failed;
}

void upstream_shut(struct upstream *upstream) {
    if (upstream->connector) {
        connector_shut(upstream->connector);
    } else if (upstream->transport.fd >= 0) {
        transport_shut(&upstream->transport);
        upstream_update_events(upstream);
    }
}

void upstream_pause(struct upstream *upstream, bool paused) {
    bool resumed = upstream->paused && !paused;
    upstream->paused = paused;
    if (resumed && !upstream->connector)
        upstream_update_events(upstream);
}

void upstream_report(struct upstream *upstream, bool success) {
    const struct server_state *state = upstream->state;
    if (!state || !state->pool || upstream->transport.fd < 0) /* a failed connect has been counted */
        return;
    if (success)
        server_succeeded(state->candidate.server, state->pool->backend);
    else
        server_failed(state->candidate.server, state->pool->backend);
}

void upstream_report_timeout(struct upstream *upstream) {
    const struct server_state *state = upstream->state;
    if (!state || !state->pool || upstream->transport.fd < 0)
        return;
    const struct pool *pool = state->pool;
    size_t others_up = 0;
    for (size_t i = pool->first; i < pool->first + pool->count; i++) {
        const struct server *other = upstream->backend_worker->set->members[i].server;
        others_up += other != state->candidate.server && !other->down && !server_ejected(other);
    }
    if (pool->backend->check != CHECK_HTTP && 2 * others_up >= pool->count)
        server_failed(state->candidate.server, pool->backend);
    else
        state->candidate.server->failures++;
}

void upstream_abort(struct upstream *upstream) {
    if (upstream)
        upstream_destroy(upstream, false);
}

bool upstream_export(struct upstream *upstream, int *fd, struct buffer *backlog) {
    struct transport *transport = &upstream->transport;
    if (upstream->connector || transport->ssl || transport->write_failed)
        return false;
    upstream_wait_for(upstream, false, false);
    *fd = transport->fd;
    *backlog = transport->out;
    *transport = (struct transport){ .fd = -1 };
    upstream_destroy(upstream, false);
    return true;
}

struct upstream *upstream_import(struct backend_worker *backend_worker, int fd, struct buffer *backlog,
                                 const struct upstream_handler *handler, void *owner) {
    struct transport transport = { .fd = fd, .out = *backlog };
    *backlog = (struct buffer){ 0 };
    struct upstream *upstream = upstream_new(backend_worker);
    if (!upstream) {
        transport_close(&transport, false);
        return NULL;
    }
    upstream->transport = transport;
    upstream_set_owner(upstream, handler, owner);
    struct address peer = { .len = sizeof peer.local };
    if (getpeername(fd, &peer.any, &peer.len) == 0)
        upstream_set_server(upstream, backend_worker_server_at(backend_worker, &peer));
    upstream_attach_events(upstream);
    upstream_update_events(upstream);
    return upstream;
}
