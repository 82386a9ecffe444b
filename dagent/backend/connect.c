/* Makes a new connection: tries one server after another, and holds what the owner writes meanwhile. */
#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/net/socket.h"
#include "dagent/backend/internal.h"

enum { ATTEMPTS_MAX = 32 };

struct dial {
    struct upstream *upstream;
    char backend[CONFIG_NAME_SIZE]; /* by name, since a reload may come between two attempts */
    struct ip_port client;
    struct buffer held;
    bool shut, out_of_memory;
    bool chosen; /* the upstream's berth is the one to try, and has not failed yet */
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

static bool dial_expired(const struct dial *dial) {
    return upstream_agenda(dial->upstream)->now_ms >= dial->deadline_ms;
}

static void dial_start_clock(struct dial *dial) {
    timer_set(upstream_agenda(dial->upstream), &dial->timer, dial->timeout_ms);
    dial->deadline_ms = dial->timer.due_ms;
}

/* For what no descriptor announces. */
static enum step dial_look_again_soon(struct dial *dial) {
    timer_set(upstream_agenda(dial->upstream), &dial->timer, 0);
    return STEP_WAIT;
}

static void dial_choose(struct dial *dial, struct berth *berth) {
    upstream_moor(dial->upstream, berth);
    dial->tried[dial->tried_count++] = berth->candidate.server->id;
    dial->chosen = true;
    dial_start_clock(dial);
}

static enum step dial_pick(struct dial *dial) {
    struct upstreams *upstreams = dial->upstream->upstreams;
    upstreams_refresh(upstreams);
    const struct pool *pool = roster_pool_named(upstreams->roster, dial->backend);
    if (!pool || dial->tried_count > MIN(pool->backend->connect_retries, ATTEMPTS_MAX - 1))
        return STEP_GIVE_UP;
    struct balance_query query = { pool->backend->balance, &dial->client, dial->tried, dial->tried_count };
    struct berth *berth = upstreams_pick(upstreams, pool, &query);
    if (!berth)
        return pool->resolving && !dial_expired(dial) ? dial_look_again_soon(dial) : STEP_GIVE_UP;
    metric_add(&retries, dial->tried_count > 0);
    dial_choose(dial, berth);
    return STEP_NEXT;
}

static enum step dial_fail(struct dial *dial, enum upstream_end failure, const char *reason) {
    struct upstream *upstream = dial->upstream;
    struct berth *berth = upstream->berth;
    log_warning("backend %s: cannot connect to %s: %s", dial->backend, upstream_server(upstream), reason);
    if (berth->pool)
        server_failed(berth->candidate.server, berth->pool->backend);
    upstream_wait_for(upstream, false, false);
    transport_close(&upstream->transport, false);
    dial->failure = failure;
    dial->chosen = false;
    return STEP_NEXT;
}

/* Pooled connections make way for one that is needed. False if there was none. */
static bool free_descriptors(struct upstreams *upstreams) {
    bool freed = false;
    for (size_t i = 0; i < upstreams->roster->member_count; i++) {
        struct berth *berth = berth_of(upstreams->candidates[i]);
        freed |= berth->idle_count > 0;
        pooling_trim(berth, berth->idle_count / 2);
    }
    return freed;
}

static enum step dial_connect(struct dial *dial) {
    struct upstream *upstream = dial->upstream;
    const struct berth *berth = upstream->berth;
    if (!berth->pool) { /* it has left since it was chosen */
        dial->tried_count--;
        dial->chosen = false;
        return STEP_NEXT;
    }
    if (transport_start(&upstream->transport, berth->pool, berth->candidate.server,
                        bytes_of(dial->preface, dial->preface_len))) {
        upstream_attach_events(upstream);
        return STEP_NEXT;
    }
    int cause = errno;
    if (cause == EAGAIN) /* a Unix socket's queue is full; TCP would try again by itself */
        return dial_look_again_soon(dial);
    struct error error;
    if (!transport_lacks_resources(cause)) {
        error_set(&error, "%s; check that it runs and can be reached", strerror(cause));
        return dial_fail(dial, UPSTREAM_CONNECT_FAILED, error.text);
    }
    if (free_descriptors(upstream->upstreams))
        return STEP_NEXT;
    metric_add(&out_of_descriptors, 1);
    log_error("backend %s: cannot make a socket: %s; raise this process's limits", dial->backend,
              strerror(cause));
    dial->failure = UPSTREAM_CONNECT_FAILED;
    return STEP_GIVE_UP;
}

static enum step dial_establish(struct dial *dial) {
    struct error error;
    enum transport_progress progress = transport_establish(&dial->upstream->transport, &error);
    if (progress == TRANSPORT_READY)
        return STEP_CONNECTED;
    if (progress == TRANSPORT_FAILED)
        return dial_fail(dial, UPSTREAM_CONNECT_FAILED, error.text);
    if (dial_expired(dial))
        return STEP_NEXT;
    if (!upstream_wait_for(dial->upstream, progress == TRANSPORT_WANTS_READ,
                           progress == TRANSPORT_WANTS_WRITE))
        dial->out_of_memory = true;
    return dial->out_of_memory ? STEP_NEXT : STEP_WAIT;
}

static enum step dial_step(struct dial *dial) {
    if (dial->out_of_memory) {
        dial->failure = UPSTREAM_CONNECT_FAILED;
        return STEP_GIVE_UP;
    }
    if (!dial->chosen)
        return dial_pick(dial);
    enum step step = STEP_NEXT;
    if (dial->upstream->transport.fd >= 0)
        step = dial_establish(dial);
    else if (!dial_expired(dial))
        step = dial_connect(dial);
    if (step == STEP_NEXT && dial->chosen && dial_expired(dial))
        return dial_fail(dial, UPSTREAM_CONNECT_TIMEOUT,
                         "no answer within connect_timeout; check its load and the network");
    return step;
}

static void dial_succeed(struct dial *dial) {
    struct upstream *upstream = dial->upstream;
    struct bytes held = buffer_bytes(&dial->held);
    upstream->berth->candidate.server->connections++;
    upstream->dial = NULL;
    upstream->drained_owed = held.len > 0;
    transport_write(&upstream->transport, &held, held.len > 0);
    if (dial->shut)
        transport_shut(&upstream->transport);
    dial_free(dial);
    upstream_wait_for(upstream, upstream->reading, false);
    upstream_settle(upstream);
    if (upstream->handler->on_connected)
        upstream->handler->on_connected(upstream->owner);
}

static void dial_give_up(struct dial *dial) {
    struct upstream *upstream = dial->upstream;
    enum upstream_end failure = dial->failure;
    if (failure == UPSTREAM_NO_SERVER) {
        metric_add(&unavailable, 1);
        log_warning("backend %s has no server that is up; `cssl status --json` shows each one",
                    dial->backend);
    }
    upstream->dial = NULL;
    dial_free(dial);
    upstream_wait_for(upstream, false, false);
    transport_close(&upstream->transport, false);
    transport_break(&upstream->transport);
    upstream->end_told = true;
    upstream->handler->on_end(upstream->owner, failure);
}

void dial_continue(struct upstream *upstream) {
    struct dial *dial = upstream->dial;
    enum step step;
    do
        step = dial_step(dial);
    while (step == STEP_NEXT);
    if (step == STEP_CONNECTED)
        dial_succeed(dial);
    else if (step == STEP_GIVE_UP)
        dial_give_up(dial);
    else if (!timer_armed(&dial->timer))
        dial_look_again_soon(dial);
}

static void on_timer(struct timer *timer) {
    dial_continue(CONTAINER_OF(timer, struct dial, timer)->upstream);
}

bool dial_begin(struct upstream *upstream, const struct upstream_request *request,
                struct berth *first_choice) {
    struct dial *dial = calloc(1, sizeof *dial + request->preface.len);
    if (!dial)
        return false;
    dial->upstream = upstream;
    bytes_copy(dial->backend, bytes_first(bytes_of_text(request->backend->name), sizeof dial->backend - 1));
    dial->client = request->client;
    dial->timer.fire = on_timer;
    dial->timeout_ms = request->backend->connect_timeout;
    dial->failure = UPSTREAM_NO_SERVER;
    dial->preface_len = request->preface.len;
    bytes_copy(dial->preface, request->preface);
    upstream->dial = dial;
    if (first_choice)
        dial_choose(dial, first_choice);
    else
        dial_start_clock(dial);
    chore_schedule(upstream_agenda(upstream), &upstream->resume);
    return true;
}

void dial_hold(struct dial *dial, const struct bytes *parts, size_t part_count) {
    for (size_t i = 0; i < part_count && !dial->shut && !dial->out_of_memory; i++)
        dial->out_of_memory = !buffer_append(&dial->held, parts[i]);
    if (dial->out_of_memory)
        chore_schedule(upstream_agenda(dial->upstream), &dial->upstream->resume);
}

void dial_shut(struct dial *dial) {
    dial->shut = true;
}

size_t dial_backlog(const struct dial *dial) {
    return buffer_len(&dial->held);
}

bool dial_is_shut(const struct dial *dial) {
    return dial->shut;
}

void dial_free(struct dial *dial) {
    if (!dial)
        return;
    timer_cancel(&dial->timer);
    buffer_free(&dial->held);
    free(dial);
}
