#include "dagent/backend/connector.h"

#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/net/socket.h"
#include "dagent/backend/idle_pool.h"
#include "dagent/backend/pick.h"

enum {
    ATTEMPTS_MAX = 64,
    BACKUP_ATTEMPTS = 17, /* kept back from that total: the most that connect_retries allows */
    NO_ROUTE_ATTEMPTS_MAX = 1024,
    QUEUE_LOOK_MS = 200, /* how often a waiting request looks for servers that have come or gone */
};

enum phase {
    PHASE_PICK,      /* it needs a server, and may wait for a name to resolve or in the queue */
    PHASE_DIAL,      /* it has a server but no socket */
    PHASE_ESTABLISH, /* the connect or the TLS handshake is under way */
};

struct connector {
    struct upstream *upstream;
    enum phase phase;
    char backend[CONFIG_NAME_SIZE]; /* by name, since a reload may come between two attempts */
    struct ip_port client;
    uint64_t preferred, avoided;
    enum upstream_reuse reuse;
    struct waiter waiter;
    bool has_waited; /* no server had room when it was opened */
    struct deferred start;
    struct event event;
    struct timer timer;
    uint64_t timeout_ms, deadline_ms;
    enum upstream_end failure;
    uint64_t tried[ATTEMPTS_MAX];
    uint32_t tried_count, timeouts, backups_tried, without_route;
    size_t preface_len;
    uint8_t preface[];
};

enum step { STEP_WAIT, STEP_NEXT, STEP_CONNECTED, STEP_GIVE_UP };

DEFINE_COUNTER(retries, "cssl_backend_connect_retries_total", "", "Connects that went on to another server.")
DEFINE_COUNTER(unavailable, "cssl_backend_unavailable_total", "", "Times that a backend had no server up.")
DEFINE_LIMIT_COUNTER(out_of_descriptors, "backend_descriptors")
DEFINE_LIMIT_COUNTER(queue_full, "max_queue")
DEFINE_LIMIT_COUNTER(queue_too_slow, "queue_timeout")

static void on_ready(evutil_socket_t fd, short what, void *argument);

static bool expired(const struct connector *connector) {
    return connection_scheduler(connector->upstream)->now_ms >= connector->deadline_ms;
}

static void start_clock(struct connector *connector, uint64_t timeout_ms) {
    timer_set(connection_scheduler(connector->upstream), &connector->timer, timeout_ms);
    connector->deadline_ms = connector->timer.due_ms;
}

/* For a wait that no event ends. */
static enum step look_again(struct connector *connector, uint64_t delay_ms) {
    timer_set(connection_scheduler(connector->upstream), &connector->timer, delay_ms);
    return STEP_WAIT;
}

static enum step give_up(struct connector *connector, enum upstream_end failure) {
    connector->failure = failure;
    return STEP_GIVE_UP;
}

/* The server on which the queue has given it a place, if that is still in the worker's pool. */
static struct worker_server *leave_queue(struct connector *connector) {
    struct backend_worker *worker = connector->upstream->worker;
    struct server *granted = waiter_leave(&connector->waiter);
    if (!granted)
        return NULL;
    const struct pool *pool = server_set_pool_named(worker->set, connector->backend);
    const struct pool_server *member = pool ? pool_find(pool, granted->hash) : NULL;
    struct worker_server *server =
        member && member->server == granted && !member->drained ? pick_entry(worker, pool, member) : NULL;
    granted->active -= !server;
    server_unref(granted);
    return server;
}

static void withdraw_from_queue(struct connector *connector) {
    struct worker_server *unused = leave_queue(connector);
    if (unused)
        worker_server_release(unused, 1);
}

static void begin_attempt(struct connector *connector) {
    struct upstream *upstream = connector->upstream;
    /* A request that has waited may bring a shared connection of its own, which must not stay if there is
     * another. */
    upstream->sharing.surplus = connector->has_waited && list_linked(&upstream->sharing.node) &&
                                upstream->server->offered.next != &upstream->sharing.offer &&
                                !list_empty(&upstream->server->offered);
    connection_offer(upstream, upstream->sharing.takes_more);
    metric_add(&retries, connector->tried_count > 0);
    connector->phase = PHASE_DIAL;
    start_clock(connector, connector->timeout_ms);
}

static enum step wait_in_queue(struct connector *connector, const struct pool *pool,
                               const struct balance_choice *choice) {
    bool joins = !connector->waiter.queue;
    connection_set_server(connector->upstream, NULL);
    if (!waiter_join(&connector->waiter, pool, choice->rank, choice->only)) {
        metric_add(&queue_full, 1);
        log_warning(
            "backend %s: its servers are at max_connections, and its queue is at max_queue; add servers or "
            "raise one of the two",
            connector->backend);
        return give_up(connector, UPSTREAM_BUSY);
    }
    if (joins) { /* pick once more: a place that came free before it joined was offered to nobody */
        start_clock(connector, pool->backend->queue_timeout);
        return STEP_NEXT;
    }
    if (!expired(connector))
        return look_again(connector, MIN(QUEUE_LOOK_MS, pool->backend->queue_timeout));
    metric_add(&queue_too_slow, 1);
    log_warning("backend %s: no server had room within queue_timeout; add servers or raise max_connections",
                connector->backend);
    return give_up(connector, UPSTREAM_BUSY);
}

/* A backup is for when no other server can be connected to, so a pool with one goes on past connect_retries:
 * through all its primaries while they refuse, and straight to the backups once too many have timed out. */
static enum step step_pick(struct connector *connector) {
    struct backend_worker *worker = connector->upstream->worker;
    pick_follow_set(worker);
    const struct pool *pool = server_set_pool_named(worker->set, connector->backend);
    if (!pool || connector->tried_count == ATTEMPTS_MAX)
        return STEP_GIVE_UP;
    uint32_t allowed = pool->backend->connect_retries;
    if ((pool->has_backup ? connector->backups_tried : connector->tried_count) > allowed)
        return STEP_GIVE_UP;
    bool only_backups =
        connector->timeouts > allowed || connector->tried_count >= ATTEMPTS_MAX - BACKUP_ATTEMPTS;
    struct balance_query query = { &connector->client,   connector->tried,   connector->tried_count,
                                   connector->preferred, connector->avoided, only_backups };
    struct pick pick = pick_server(worker, pool, &query);
    if (pick.choice.full)
        return wait_in_queue(connector, pool, &pick.choice);
    withdraw_from_queue(connector);
    if (!pick.server)
        return pool->resolving && !expired(connector) ? look_again(connector, 0) : STEP_GIVE_UP;
    connection_set_server(connector->upstream, pick.server);
    begin_attempt(connector);
    return STEP_NEXT;
}

static enum step fail_attempt(struct connector *connector, enum upstream_end failure, const char *reason) {
    struct upstream *upstream = connector->upstream;
    struct worker_server *server = upstream->server;
    log_warning("backend %s: cannot connect to %s: %s", connector->backend, server->server->name, reason);
    server_note_error(server->server, reason);
    if (server->pool) {
        server_failed(server->server, server->pool->backend, true);
        connector->backups_tried += server->member->role == SERVER_BACKUP;
    }
    connector->tried[connector->tried_count++] = server->server->id;
    connector->timeouts += failure == UPSTREAM_CONNECT_TIMEOUT;
    if (connector->phase == PHASE_ESTABLISH)
        event_del(&connector->event);
    transport_close(&upstream->transport, false);
    connector->failure = failure;
    connector->phase = PHASE_PICK;
    return STEP_NEXT;
}

static void close_half_of_idle(struct idmap_node *node, void *context) {
    struct worker_server *server = CONTAINER_OF(node, struct worker_server, by_id);
    *(bool *)context |= server->idle_count > 0;
    idle_pool_trim(server, server->idle_count / 2);
}

static enum step lack_resources(struct connector *connector, int cause) {
    bool freed = false;
    idmap_each(&connector->upstream->worker->servers, close_half_of_idle, &freed);
    if (freed)
        return STEP_NEXT;
    metric_add(&out_of_descriptors, 1);
    log_error("backend %s: cannot make a socket: %s; raise this process's limits", connector->backend,
              strerror(cause));
    return give_up(connector, UPSTREAM_CONNECT_FAILED);
}

/* As for IPv6 addresses on a machine without IPv6. The kernel says so at once, so the attempt is free. */
static bool skip_if_no_route(struct connector *connector, int cause) {
    struct worker_server *server = connector->upstream->server;
    if ((cause != ENETUNREACH && cause != EHOSTUNREACH && cause != EADDRNOTAVAIL && cause != EAFNOSUPPORT) ||
        server_lacks_route(server->server) || connector->without_route++ >= NO_ROUTE_ATTEMPTS_MAX)
        return false;
    log_warning("backend %s: cannot connect to %s: %s; the other servers are tried first", connector->backend,
                server->server->name, strerror(cause));
    server_note_error(server->server, strerror(cause));
    server_mark_no_route(server->server, server->pool->backend);
    connector->phase = PHASE_PICK;
    return true;
}

static enum step step_dial(struct connector *connector) {
    struct upstream *upstream = connector->upstream;
    struct worker_server *server = upstream->server;
    if (!server->pool) { /* it has left since it was chosen */
        connector->phase = PHASE_PICK;
        return STEP_NEXT;
    }
    /* The owner expects a new connection, and may have kept no copy for a retry. */
    upstream->reused =
        idle_pool_take_common(server, MIN(connector->reuse, REUSE_RECENT), &upstream->transport);
    if (upstream->reused)
        return STEP_CONNECTED;
    if (transport_start(&upstream->transport, server->pool, server->server,
                        bytes_of(connector->preface, connector->preface_len))) {
        event_assign(&connector->event, upstream->worker->loop->base, upstream->transport.fd, 0, on_ready,
                     connector);
        connector->phase = PHASE_ESTABLISH;
        return STEP_NEXT;
    }
    int cause = errno;
    if (cause == EAGAIN) /* a Unix socket's queue is full; TCP would try again by itself */
        return look_again(connector, 0);
    if (socket_out_of_resources(cause))
        return lack_resources(connector, cause);
    if (skip_if_no_route(connector, cause))
        return STEP_NEXT;
    struct error error;
    error_set(&error, "%s; check that it runs and can be reached", strerror(cause));
    return fail_attempt(connector, UPSTREAM_CONNECT_FAILED, error.text);
}

static enum step step_establish(struct connector *connector) {
    struct upstream *upstream = connector->upstream;
    struct error error;
    enum transport_progress progress = transport_establish(&upstream->transport, &error);
    if (progress == TRANSPORT_READY) {
        upstream->server->server->connections++;
        return STEP_CONNECTED;
    }
    if (progress == TRANSPORT_FAILED)
        return fail_attempt(connector, UPSTREAM_CONNECT_FAILED, error.text);
    event_del(&connector->event);
    event_assign(&connector->event, upstream->worker->loop->base, upstream->transport.fd,
                 progress == TRANSPORT_WANTS_READ ? EV_READ : EV_WRITE, on_ready, connector);
    return event_add(&connector->event, NULL) == 0 ? STEP_WAIT : give_up(connector, UPSTREAM_CONNECT_FAILED);
}

static enum step take_step(struct connector *connector) {
    if (connector->upstream->held.lost)
        return give_up(connector, UPSTREAM_CONNECT_FAILED);
    if (connector->phase == PHASE_PICK)
        return step_pick(connector);
    enum step step = connector->phase == PHASE_DIAL ? step_dial(connector) : step_establish(connector);
    if (step == STEP_WAIT && expired(connector))
        return fail_attempt(connector, UPSTREAM_CONNECT_TIMEOUT,
                            "no answer within connect_timeout; check its load and the network");
    return step;
}

static void report_failure(struct upstream *upstream) {
    enum upstream_end failure = upstream->connector->failure;
    if (failure == UPSTREAM_NO_SERVER) {
        metric_add(&unavailable, 1);
        log_warning("backend %s has no server that is up; `cssl status --json` shows each one",
                    upstream->connector->backend);
    }
    connector_cancel(upstream);
    transport_close(&upstream->transport, false);
    transport_break(&upstream->transport);
    buffer_free(&upstream->held.bytes);
    connection_enter(upstream, CONNECTION_FAILED);
    connection_set_load(upstream, 0);
    connection_update(upstream);
    upstream->handler->on_end(upstream->owner, failure);
}

static void advance(struct connector *connector) {
    struct upstream *upstream = connector->upstream;
    enum step step;
    do
        step = take_step(connector);
    while (step == STEP_NEXT);
    if (step == STEP_GIVE_UP) {
        report_failure(upstream);
    } else if (step == STEP_CONNECTED) {
        connector_cancel(upstream);
        connection_establish(upstream);
        if (upstream->handler->on_connected)
            upstream->handler->on_connected(upstream->owner);
    } else if (!timer_armed(&connector->timer)) {
        look_again(connector, 0);
    }
}

static void on_ready(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    advance(argument);
}

static void on_timer(struct timer *timer) {
    advance(CONTAINER_OF(timer, struct connector, timer));
}

static void on_start(struct deferred *deferred) {
    advance(CONTAINER_OF(deferred, struct connector, start));
}

/* Otherwise a busy HTTP/2 backend would get a new connection for every request. True if the upstream is
 * freed. */
static bool move_to_shared(struct upstream *upstream, struct worker_server *server) {
    struct upstream *shared =
        upstream->handler->move_request ? worker_server_find_shared(server, NULL, NULL) : NULL;
    if (!shared)
        return false;
    shared->load++;
    if (upstream->handler->move_request(upstream->owner, shared->owner))
        return true;
    shared->load--;
    return false;
}

static void on_granted(struct waiter *waiter) {
    struct connector *connector = CONTAINER_OF(waiter, struct connector, waiter);
    pick_follow_set(connector->upstream->worker);
    struct worker_server *server = leave_queue(connector);
    if (server && move_to_shared(connector->upstream, server))
        return;
    if (server) {
        connection_set_server(connector->upstream, server);
        begin_attempt(connector);
    }
    advance(connector);
}

bool connector_start(struct upstream *upstream, const struct upstream_options *options) {
    struct connector *connector = malloc(sizeof *connector + options->preface.len);
    if (!connector)
        return false;
    *connector =
        (struct connector){ .upstream = upstream,
                            .client = options->client,
                            .preferred = options->preferred,
                            .avoided = options->avoided,
                            .reuse = options->reuse,
                            .waiter = { .inbox = &upstream->worker->inbox, .on_granted = on_granted },
                            .has_waited = !upstream->server,
                            .start.run = on_start,
                            .timer.fire = on_timer,
                            .timeout_ms = options->backend->connect_timeout,
                            .failure = UPSTREAM_NO_SERVER,
                            .preface_len = options->preface.len };
    bytes_to_text(bytes_of_text(options->backend->name), connector->backend, sizeof connector->backend);
    bytes_copy(connector->preface, options->preface);
    upstream->connector = connector;
    connection_enter(upstream, CONNECTION_CONNECTING);
    if (upstream->server)
        begin_attempt(connector);
    else
        start_clock(connector, connector->timeout_ms);
    deferred_schedule(connection_scheduler(upstream), &connector->start);
    return true;
}

void connector_cancel(struct upstream *upstream) {
    struct connector *connector = upstream->connector;
    if (!connector)
        return;
    withdraw_from_queue(connector);
    if (connector->phase == PHASE_ESTABLISH)
        event_del(&connector->event);
    deferred_cancel(&connector->start);
    timer_cancel(&connector->timer);
    free(connector);
    upstream->connector = NULL;
}
