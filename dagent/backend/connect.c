/* Makes a new connection: tries one server after another, and holds what the owner writes meanwhile. */
#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/net/socket.h"
#include "dagent/backend/internal.h"

enum { ATTEMPTS_MAX = 32 };

struct connector {
    struct upstream *upstream;
    char backend[CONFIG_NAME_SIZE]; /* by name, since a reload may come between two attempts */
    struct ip_port client;
    uint64_t preferred, avoided;
    struct buffer held;
    bool shut, out_of_memory;
    bool chosen; /* the upstream's server state is the one to try, and has not failed yet */
    struct timer timer;
    uint64_t timeout_ms, deadline_ms;
    enum upstream_end failure;
    uint64_t tried[ATTEMPTS_MAX];
    size_t tried_count;
    size_t preface_len;
    uint8_t preface[];
};

enum step { STEP_WAIT, STEP_NEXT, STEP_CONNECTED, STEP_GIVE_UP };

DEFINE_COUNTER(retries, "cssl_backend_connect_retries_total", "", "Connects that went on to another server.")
DEFINE_COUNTER(unavailable, "cssl_backend_unavailable_total", "", "Times that a backend had no server up.")
DEFINE_LIMIT_COUNTER(out_of_descriptors, "backend_descriptors")

static bool connector_expired(const struct connector *connector) {
    return upstream_scheduler(connector->upstream)->now_ms >= connector->deadline_ms;
}

static void connector_start_clock(struct connector *connector) {
    timer_set(upstream_scheduler(connector->upstream), &connector->timer, connector->timeout_ms);
    connector->deadline_ms = connector->timer.due_ms;
}

/* For what no descriptor announces. */
static enum step connector_look_again_soon(struct connector *connector) {
    timer_set(upstream_scheduler(connector->upstream), &connector->timer, 0);
    return STEP_WAIT;
}

static void connector_choose(struct connector *connector, struct server_state *state) {
    upstream_set_server(connector->upstream, state);
    connector->tried[connector->tried_count++] = state->candidate.server->id;
    connector->chosen = true;
    connector_start_clock(connector);
}

static enum step connector_pick(struct connector *connector) {
    struct backend_worker *backend_worker = connector->upstream->backend_worker;
    backend_worker_refresh(backend_worker);
    const struct pool *pool = server_set_pool_named(backend_worker->set, connector->backend);
    if (!pool || connector->tried_count > MIN(pool->backend->connect_retries, ATTEMPTS_MAX - 1))
        return STEP_GIVE_UP;
    struct balance_query query = { pool->backend->balance, &connector->client,   connector->tried,
                                   connector->tried_count, connector->preferred, connector->avoided };
    struct server_state *state = backend_worker_pick(backend_worker, pool, &query);
    if (!state)
        return pool->resolving && !connector_expired(connector) ? connector_look_again_soon(connector)
                                                                : STEP_GIVE_UP;
    metric_add(&retries, connector->tried_count > 0);
    connector_choose(connector, state);
    return STEP_NEXT;
}

static enum step connector_fail(struct connector *connector, enum upstream_end failure, const char *reason) {
    struct upstream *upstream = connector->upstream;
    struct server_state *state = upstream->state;
    log_warning("backend %s: cannot connect to %s: %s", connector->backend, upstream_server(upstream),
                reason);
    if (state->pool)
        server_failed(state->candidate.server, state->pool->backend);
    upstream_wait_for(upstream, false, false);
    transport_close(&upstream->transport, false);
    connector->failure = failure;
    connector->chosen = false;
    return STEP_NEXT;
}

/* Pooled connections make way for one that is needed. False if there was none. */
static bool free_descriptors(struct backend_worker *backend_worker) {
    bool freed = false;
    for (size_t i = 0; i < backend_worker->set->member_count; i++) {
        struct server_state *state = server_state_of(backend_worker->candidates[i]);
        freed |= state->idle_count > 0;
        idle_pool_trim(state, state->idle_count / 2);
    }
    return freed;
}

static enum step connector_connect(struct connector *connector) {
    struct upstream *upstream = connector->upstream;
    const struct server_state *state = upstream->state;
    if (!state->pool) { /* it has left since it was chosen */
        connector->tried_count--;
        connector->chosen = false;
        return STEP_NEXT;
    }
    if (transport_start(&upstream->transport, state->pool, state->candidate.server,
                        bytes_of(connector->preface, connector->preface_len))) {
        upstream_attach_events(upstream);
        return STEP_NEXT;
    }
    int cause = errno;
    if (cause == EAGAIN) /* a Unix socket's queue is full; TCP would try again by itself */
        return connector_look_again_soon(connector);
    struct error error;
    if (!transport_lacks_resources(cause)) {
        error_set(&error, "%s; check that it runs and can be reached", strerror(cause));
        return connector_fail(connector, UPSTREAM_CONNECT_FAILED, error.text);
    }
    if (free_descriptors(upstream->backend_worker))
        return STEP_NEXT;
    metric_add(&out_of_descriptors, 1);
    log_error("backend %s: cannot make a socket: %s; raise this process's limits", connector->backend,
              strerror(cause));
    connector->failure = UPSTREAM_CONNECT_FAILED;
    return STEP_GIVE_UP;
}

static enum step connector_establish(struct connector *connector) {
    struct error error;
    enum transport_progress progress = transport_establish(&connector->upstream->transport, &error);
    if (progress == TRANSPORT_READY)
        return STEP_CONNECTED;
    if (progress == TRANSPORT_FAILED)
        return connector_fail(connector, UPSTREAM_CONNECT_FAILED, error.text);
    if (connector_expired(connector))
        return STEP_NEXT;
    if (!upstream_wait_for(connector->upstream, progress == TRANSPORT_WANTS_READ,
                           progress == TRANSPORT_WANTS_WRITE))
        connector->out_of_memory = true;
    return connector->out_of_memory ? STEP_NEXT : STEP_WAIT;
}

static enum step connector_step(struct connector *connector) {
    if (connector->out_of_memory) {
        connector->failure = UPSTREAM_CONNECT_FAILED;
        return STEP_GIVE_UP;
    }
    if (!connector->chosen)
        return connector_pick(connector);
    enum step step = STEP_NEXT;
    if (connector->upstream->transport.fd >= 0)
        step = connector_establish(connector);
    else if (!connector_expired(connector))
        step = connector_connect(connector);
    if (step == STEP_NEXT && connector->chosen && connector_expired(connector))
        return connector_fail(connector, UPSTREAM_CONNECT_TIMEOUT,
                              "no answer within connect_timeout; check its load and the network");
    return step;
}

static void connector_succeed(struct connector *connector) {
    struct upstream *upstream = connector->upstream;
    struct bytes held = buffer_bytes(&connector->held);
    upstream->state->candidate.server->connections++;
    upstream->connector = NULL;
    upstream->drained_owed = held.len > 0;
    transport_write(&upstream->transport, &held, held.len > 0);
    if (connector->shut)
        transport_shut(&upstream->transport);
    connector_free(connector);
    upstream_wait_for(upstream, upstream->reading, false);
    upstream_update_events(upstream);
    if (upstream->handler->on_connected)
        upstream->handler->on_connected(upstream->owner);
}

static void connector_give_up(struct connector *connector) {
    struct upstream *upstream = connector->upstream;
    enum upstream_end failure = connector->failure;
    if (failure == UPSTREAM_NO_SERVER) {
        metric_add(&unavailable, 1);
        log_warning("backend %s has no server that is up; `cssl status --json` shows each one",
                    connector->backend);
    }
    upstream->connector = NULL;
    connector_free(connector);
    upstream_wait_for(upstream, false, false);
    transport_close(&upstream->transport, false);
    transport_break(&upstream->transport);
    upstream->end_told = true;
    upstream->handler->on_end(upstream->owner, failure);
}

void connector_continue(struct upstream *upstream) {
    struct connector *connector = upstream->connector;
    enum step step;
    do
        step = connector_step(connector);
    while (step == STEP_NEXT);
    if (step == STEP_CONNECTED)
        connector_succeed(connector);
    else if (step == STEP_GIVE_UP)
        connector_give_up(connector);
    else if (!timer_armed(&connector->timer))
        connector_look_again_soon(connector);
}

static void on_timer(struct timer *timer) {
    connector_continue(CONTAINER_OF(timer, struct connector, timer)->upstream);
}

bool connector_begin(struct upstream *upstream, const struct upstream_options *request,
                     struct server_state *first_choice) {
    struct connector *connector = calloc(1, sizeof *connector + request->preface.len);
    if (!connector)
        return false;
    connector->upstream = upstream;
    bytes_copy(connector->backend,
               bytes_first(bytes_of_text(request->backend->name), sizeof connector->backend - 1));
    connector->client = request->client;
    connector->preferred = request->preferred;
    connector->avoided = request->avoided;
    connector->timer.fire = on_timer;
    connector->timeout_ms = request->backend->connect_timeout;
    connector->failure = UPSTREAM_NO_SERVER;
    connector->preface_len = request->preface.len;
    bytes_copy(connector->preface, request->preface);
    upstream->connector = connector;
    if (first_choice)
        connector_choose(connector, first_choice);
    else
        connector_start_clock(connector);
    deferred_schedule(upstream_scheduler(upstream), &upstream->resume);
    return true;
}

void connector_hold(struct connector *connector, const struct bytes *parts, size_t part_count) {
    for (size_t i = 0; i < part_count && !connector->shut && !connector->out_of_memory; i++)
        connector->out_of_memory = !buffer_append(&connector->held, parts[i]);
    if (connector->out_of_memory)
        deferred_schedule(upstream_scheduler(connector->upstream), &connector->upstream->resume);
}

void connector_shut(struct connector *connector) {
    connector->shut = true;
}

size_t connector_backlog(const struct connector *connector) {
    return buffer_len(&connector->held);
}

bool connector_is_shut(const struct connector *connector) {
    return connector->shut;
}

void connector_free(struct connector *connector) {
    if (!connector)
        return;
    timer_cancel(&connector->timer);
    buffer_free(&connector->held);
    free(connector);
}
