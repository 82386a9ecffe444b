#include "dagent/backend/lingering_close.h"

#include "common/base/metrics.h"
#include "common/net/socket.h"
#include "dagent/backend/connector.h"

#define CLOSING_BYTES_MAX (1024 * MIB) /* this and the count are for the process */
enum {
    CLOSING_COUNT_MAX = 16384,
    STALL_MAX_MS = 30000,
    DURATION_MAX_MS = 300000,
    LOOK_INTERVAL_MAX_MS = 1000
};

DEFINE_LIMIT_COUNTER(too_many, "backend_closing")
DEFINE_LIMIT_COUNTER(too_slow, "backend_closing_time")

static void finish(struct upstream *upstream, bool clean) {
    if (clean && !connection_is_connecting(upstream))
        transport_shut(&upstream->transport);
    connector_cancel(upstream);
    connection_free(upstream, clean);
}

/* True if it has freed the upstream. */
static bool finish_if_done(struct upstream *upstream) {
    bool clean = upstream->closing.clean;
    if (connection_is_connecting(upstream) ? upstream->held.lost : upstream->transport.write_failed) {
        finish(upstream, false);
        return true;
    }
    if (connection_backlog(upstream) > 0)
        return false;
    /* After both FINs nothing can provoke a reset, so the kernel may be left to finish. */
    if (!(clean && upstream->transport.ended) && connection_undelivered(upstream) > 0)
        return false;
    finish(upstream, clean);
    return true;
}

static void on_progress(void *owner) {
    finish_if_done(owner);
}

static void on_data(void *owner UNUSED, struct bytes data UNUSED) {
}

static void on_end(void *owner, enum upstream_end end UNUSED) {
    finish_if_done(owner);
}

static const struct upstream_handler while_closing = { .on_data = on_data,
                                                       .on_drained = on_progress,
                                                       .on_end = on_end };

/* No event tells of an acknowledgement, so this polls, less and less often. */
static void on_timer(struct timer *timer) {
    struct upstream *upstream = CONTAINER_OF(timer, struct upstream, timer);
    if (finish_if_done(upstream))
        return;
    struct scheduler *scheduler = connection_scheduler(upstream);
    size_t left = connection_undelivered(upstream);
    if (left != upstream->closing.left)
        upstream->closing.progress_ms = scheduler->now_ms;
    upstream->closing.left = left;
    uint64_t spent_ms = scheduler->now_ms - upstream->since_ms;
    if (spent_ms < DURATION_MAX_MS && scheduler->now_ms - upstream->closing.progress_ms < STALL_MAX_MS) {
        timer_set(scheduler, timer, MIN(spent_ms / 8, LOOK_INTERVAL_MAX_MS));
        return;
    }
    metric_add(&too_slow, 1);
    log_warning(
        "backend server %s did not take the last %zu bytes of a client that has left; check why it does "
        "not read",
        upstream->server ? upstream->server->server->name : "(none yet)", left);
    finish(upstream, false);
}

void lingering_close(struct upstream *upstream, bool clean) {
    const struct backends *backends = upstream->worker->backends;
    bool connecting = connection_is_connecting(upstream);
    connection_unshare(upstream);
    upstream->closing.clean = clean || (connecting ? upstream->held.shut : upstream->transport.shutting);
    if (finish_if_done(upstream))
        return;
    if (backends->closing_count >= CLOSING_COUNT_MAX ||
        backends->closing_bytes + connection_backlog(upstream) > CLOSING_BYTES_MAX) {
        metric_add(&too_many, 1);
        finish(upstream, false);
        return;
    }
    connection_enter(upstream, connecting ? CONNECTION_CLOSING_CONNECTING : CONNECTION_CLOSING);
    upstream->closing.progress_ms = upstream->since_ms;
    upstream->timer.fire = on_timer;
    timer_set(connection_scheduler(upstream), &upstream->timer, 0);
    connection_become_owner(upstream, &while_closing);
    if (upstream->closing.clean)
        connection_shut(upstream);
}
