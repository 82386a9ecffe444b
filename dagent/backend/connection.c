/* Each event makes at most one callback that may free the upstream, and makes it last. */
#include "dagent/backend/connection.h"

#include <stdlib.h>

#include "common/base/check.h"
#include "common/base/metrics.h"

DEFINE_GAUGE(idle_connections, "cssl_backend_idle_connections", "", "Pooled backend connections.")
DEFINE_LIMIT_COUNTER(too_much_unsent, "max_buffered")

#define TO(state) (1U << CONNECTION_##state)
static const unsigned transitions[CONNECTION_FREED + 1] = {
    [CONNECTION_NEW] = TO(CONNECTING) | TO(OPEN) | TO(FREED),
    [CONNECTION_CONNECTING] = TO(OPEN) | TO(FAILED) | TO(CLOSING_CONNECTING) | TO(FREED),
    [CONNECTION_OPEN] = TO(IDLE) | TO(CLOSING) | TO(FREED),
    [CONNECTION_FAILED] = TO(FREED),
    [CONNECTION_IDLE] = TO(OPEN) | TO(FREED),
    [CONNECTION_CLOSING_CONNECTING] = TO(CLOSING) | TO(FAILED) | TO(FREED),
    [CONNECTION_CLOSING] = TO(FREED),
};

static bool is_closing(enum connection_state state) {
    return state == CONNECTION_CLOSING || state == CONNECTION_CLOSING_CONNECTING;
}

static void leave_state(struct upstream *upstream) {
    struct backends *backends = upstream->worker->backends;
    list_remove(&upstream->node);
    timer_cancel(&upstream->timer);
    if (upstream->state == CONNECTION_IDLE) {
        upstream->server->idle_count--;
        metric_add(&idle_connections, -1);
    } else if (is_closing(upstream->state)) {
        backends->closing_count--;
        backends->closing_bytes -= upstream->closing.counted;
    }
}

static void join_state(struct upstream *upstream) {
    struct backends *backends = upstream->worker->backends;
    upstream->since_ms = connection_scheduler(upstream)->now_ms;
    if (upstream->state == CONNECTION_IDLE) {
        list_append(&upstream->server->idle, &upstream->node);
        upstream->server->idle_count++;
        metric_add(&idle_connections, 1);
    } else if (is_closing(upstream->state)) {
        list_append(&upstream->worker->closing, &upstream->node);
        upstream->closing.counted = connection_backlog(upstream);
        backends->closing_count++;
        backends->closing_bytes += upstream->closing.counted;
    }
}

void connection_enter(struct upstream *upstream, enum connection_state next) {
    bool connecting = next == CONNECTION_CONNECTING || next == CONNECTION_CLOSING_CONNECTING;
    if (!CHECK(transitions[upstream->state] & 1U << next) ||
        !CHECK(connecting == (upstream->connector != NULL)))
        transport_break(&upstream->transport);
    bool stays_closing = is_closing(upstream->state) && is_closing(next);
    if (!stays_closing)
        leave_state(upstream);
    upstream->state = next;
    if (!stays_closing)
        join_state(upstream);
}

void worker_server_unref(struct worker_server *server) {
    if (--server->references > 0)
        return;
    server_unref(server->server);
    free(server);
}

void worker_server_release(struct worker_server *server, uint32_t places) {
    if (places == 0)
        return;
    server->server->active -= places;
    if (server->pool && server->pool->backend->max_connections > 0)
        wait_queue_offer(server->pool, server->member);
}

struct upstream *worker_server_find_shared(struct worker_server *server,
                                           bool (*fits)(void *owner, const void *context),
                                           const void *context) {
    LIST_EACH (node, &server->offered) {
        struct upstream *upstream = CONTAINER_OF(node, struct upstream, sharing.offer);
        if (!upstream->transport.write_failed && !upstream->transport.ended &&
            (!fits || fits(upstream->owner, context)))
            return upstream;
    }
    return NULL;
}

void connection_offer(struct upstream *upstream, bool takes_more) {
    upstream->sharing.takes_more = takes_more;
    if (!takes_more || !upstream->server || upstream->sharing.surplus)
        list_remove(&upstream->sharing.offer);
    else if (!list_linked(&upstream->sharing.offer))
        list_append(&upstream->server->offered, &upstream->sharing.offer);
}

void connection_unshare(struct upstream *upstream) {
    connection_offer(upstream, false);
    list_remove(&upstream->sharing.node);
}

void connection_set_server(struct upstream *upstream, struct worker_server *server) {
    struct worker_server *old = upstream->server;
    list_remove(&upstream->sharing.offer);
    upstream->server = server;
    if (server) {
        server->references++;
        if (upstream->load == 0)
            worker_server_release(server, 1);
        else if (upstream->load > 1)
            server->server->active += upstream->load - 1;
    }
    if (old) {
        worker_server_release(old, upstream->load);
        worker_server_unref(old);
    }
    connection_offer(upstream, upstream->sharing.takes_more);
}

void connection_set_load(struct upstream *upstream, uint32_t load) {
    if (upstream->server && load > upstream->load)
        upstream->server->server->active += load - upstream->load;
    else if (upstream->server)
        worker_server_release(upstream->server, upstream->load - load);
    upstream->load = load;
}

static uint64_t agreed_time_ms(const struct backend_worker *worker) {
    return worker->loop->scheduler.phase_ms + worker->loop->scheduler.now_ms;
}

static void count_backlog(struct upstream *upstream, size_t backlog) {
    if (backlog != upstream->backlog.held)
        buffer_account_set(&upstream->worker->unsent, &upstream->backlog, backlog,
                           agreed_time_ms(upstream->worker));
}

void connections_cut_stalled(struct backend_worker *worker) {
    for (struct buffer_holder *victim;
         (victim = buffer_account_victim(&worker->unsent, agreed_time_ms(worker)));) {
        struct upstream *upstream = CONTAINER_OF(victim, struct upstream, backlog);
        metric_add(&too_much_unsent, 1);
        log_warning(
            "backend server %s takes no data, and more than max_buffered waits for servers, so a connection "
            "is reset; check the server, or raise max_buffered",
            upstream->server ? upstream->server->server->name : "(none yet)");
        if (connection_is_connecting(upstream)) {
            buffer_free(&upstream->held.bytes);
            upstream->held.lost = true;
        } else {
            transport_break(&upstream->transport);
        }
        connection_update(upstream);
    }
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

static bool wait_for(struct upstream *upstream, bool reading, bool writing) {
    return event_want(&upstream->readable, &upstream->reading, reading) &&
           event_want(&upstream->writable, &upstream->writing, writing);
}

static bool owner_listens(const struct upstream *upstream) {
    return !upstream->paused && !upstream->end_reported;
}

void connection_update(struct upstream *upstream) {
    struct transport *transport = &upstream->transport;
    if (connection_is_connecting(upstream) || upstream->state == CONNECTION_FAILED) {
        count_backlog(upstream, buffer_len(&upstream->held.bytes));
        return;
    }
    bool backlog = buffer_len(&transport->out) > 0;
    upstream->owes_on_drained |= upstream->writing && !backlog;
    /* A pause leaves the event alone until it fires: most pauses are over by then. */
    if (!wait_for(upstream, upstream->reading || owner_listens(upstream), backlog)) {
        upstream->owes_on_drained |= backlog;
        transport_break(transport);
        wait_for(upstream, false, false);
    }
    count_backlog(upstream, buffer_len(&transport->out));
    if (upstream->owes_on_drained || (owner_listens(upstream) && transport_has_news(transport)))
        deferred_schedule(connection_scheduler(upstream), &upstream->resume);
}

static void announce_io(const struct upstream *upstream) {
    if (upstream->handler->before_io)
        upstream->handler->before_io(upstream->owner);
}

static void receive(struct upstream *upstream) {
    const struct upstream_handler *handler = upstream->handler;
    size_t room = UPSTREAM_READ_MAX;
    if (owner_listens(upstream) && handler->room) {
        room = handler->room(upstream->owner);
        upstream->paused = room == 0;
    }
    if (!owner_listens(upstream)) { /* the link's write, at the end of this turn, often ends the pause */
        deferred_schedule(connection_scheduler(upstream), &upstream->resume);
        return;
    }
    uint8_t *scratch = upstream->worker->scratch;
    announce_io(upstream);
    size_t len = transport_read(&upstream->transport, scratch, MIN(room, UPSTREAM_READ_MAX));
    upstream->end_reported = len == 0 && upstream->transport.ended;
    connection_update(upstream);
    if (len > 0)
        handler->on_data(upstream->owner, bytes_of(scratch, len));
    else if (upstream->end_reported)
        handler->on_end(upstream->owner, upstream->transport.end);
}

static void on_resume(struct deferred *deferred) {
    struct upstream *upstream = CONTAINER_OF(deferred, struct upstream, resume);
    if (upstream->owes_on_drained) {
        upstream->owes_on_drained = false;
        connection_update(upstream);
        if (upstream->handler->on_drained && connection_backlog(upstream) == 0)
            upstream->handler->on_drained(upstream->owner);
    } else if (!owner_listens(upstream)) {
        wait_for(upstream, false, upstream->writing);
    } else if (transport_has_news(&upstream->transport)) {
        receive(upstream);
    }
}

static void on_ready(evutil_socket_t fd UNUSED, short what, void *argument) {
    struct upstream *upstream = argument;
    if (what & EV_READ) {
        receive(upstream);
    } else {
        announce_io(upstream);
        transport_flush(&upstream->transport);
        connection_update(upstream);
    }
}

void connection_establish(struct upstream *upstream) {
    struct event_base *base = upstream->worker->loop->base;
    struct transport *transport = &upstream->transport;
    event_assign(&upstream->readable, base, transport->fd, EV_READ | EV_PERSIST, on_ready, upstream);
    event_assign(&upstream->writable, base, transport->fd, EV_WRITE | EV_PERSIST, on_ready, upstream);
    connection_enter(upstream, is_closing(upstream->state) ? CONNECTION_CLOSING : CONNECTION_OPEN);
    struct bytes held = buffer_bytes(&upstream->held.bytes);
    upstream->owes_on_drained = held.len > 0;
    transport_write(transport, &held, held.len > 0);
    buffer_free(&upstream->held.bytes);
    if (upstream->held.shut)
        transport_shut(transport);
    connection_update(upstream);
}

void connection_shut(struct upstream *upstream) {
    if (connection_is_connecting(upstream))
        upstream->held.shut = true;
    else
        transport_shut(&upstream->transport);
    connection_update(upstream);
}

void connection_become_owner(struct upstream *upstream, const struct upstream_handler *handler) {
    bool was_paused = upstream->paused;
    upstream->handler = handler;
    upstream->owner = upstream;
    upstream->paused = false;
    if (was_paused)
        connection_update(upstream);
}

void connection_count_idle(int change) {
    metric_add(&idle_connections, change);
}

void connection_take_transport(struct upstream *upstream, struct transport *into) {
    wait_for(upstream, false, false);
    transport_move(into, &upstream->transport);
}

struct upstream *connection_new(struct backend_worker *worker) {
    struct upstream *upstream = calloc(1, sizeof *upstream);
    if (!upstream)
        return NULL;
    upstream->worker = worker;
    upstream->transport.fd = -1;
    upstream->load = 1;
    upstream->resume.run = on_resume;
    return upstream;
}

void connection_free(struct upstream *upstream, bool clean) {
    connection_enter(upstream, CONNECTION_FREED);
    connection_unshare(upstream);
    deferred_cancel(&upstream->resume);
    wait_for(upstream, false, false);
    transport_close(&upstream->transport, clean);
    buffer_free(&upstream->held.bytes);
    count_backlog(upstream, 0);
    connection_set_server(upstream, NULL);
    free(upstream);
}
