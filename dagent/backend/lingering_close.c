/* Delivers a connection's last bytes after its owner has gone. Closing the socket at once would lose them: a
 * reset, or a byte that arrives after the close, makes the kernel drop whatever is not yet acknowledged. */
#include "common/base/metrics.h"
#include "common/net/socket.h"
#include "dagent/backend/internal.h"

#define CLOSING_BYTES_MAX (256 * MIB) /* this and the count are per worker */
enum {
    CLOSING_COUNT_MAX = 4096,
    STALL_MAX_MS = 30000,
    DURATION_MAX_MS = 300000,
    LOOK_INTERVAL_MAX_MS = 1000
};

DEFINE_LIMIT_COUNTER(too_many, "backend_closing")
DEFINE_LIMIT_COUNTER(too_slow, "backend_closing_time")

void closing_forget(struct upstream *upstream) {
    if (!upstream->closing)
        return;
    upstream->closing = false;
    list_remove(&upstream->node);
    timer_cancel(&upstream->timer);
    upstream->backend_worker->closing_count--;
    upstream->backend_worker->closing_bytes -= upstream->delivery.charged;
    upstream->backend_worker->backends->delivering--;
}

static size_t undelivered(const struct upstream *upstream) {
    return upstream_backlog(upstream) + (upstream->connector ? 0 : socket_unsent(upstream->transport.fd));
}

/* True if it has freed the upstream. */
static bool finish_if_done(struct upstream *upstream) {
    bool clean = upstream->delivery.clean;
    if (upstream_write_failed(upstream)) {
        upstream_abort(upstream);
        return true;
    }
    if (upstream_backlog(upstream) > 0)
        return false;
    /* After both FINs nothing can provoke a reset, so the kernel may be left to finish. */
    if (!(clean && upstream->transport.ended) && undelivered(upstream) > 0)
        return false;
    if (clean && !upstream->connector)
        transport_shut(&upstream->transport);
    upstream_destroy(upstream, clean);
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

/* No event tells of an acknowledgement, so this looks, less and less often. */
static void on_timer(struct timer *timer) {
    struct upstream *upstream = CONTAINER_OF(timer, struct upstream, timer);
    if (finish_if_done(upstream))
        return;
    struct scheduler *scheduler = upstream_scheduler(upstream);
    size_t left = undelivered(upstream);
    if (left != upstream->delivery.left)
        upstream->delivery.moved_ms = scheduler->now_ms;
    upstream->delivery.left = left;
    uint64_t spent_ms = scheduler->now_ms - upstream->since_ms;
    if (spent_ms < DURATION_MAX_MS && scheduler->now_ms - upstream->delivery.moved_ms < STALL_MAX_MS) {
        timer_set(scheduler, timer, MIN(spent_ms / 8, LOOK_INTERVAL_MAX_MS));
        return;
    }
    metric_add(&too_slow, 1);
    log_warning(
        "backend server %s did not take the last %zu bytes of a client that has left; check why it does "
        "not read",
        upstream_server(upstream), left);
    upstream_abort(upstream);
}

void upstream_close(struct upstream *upstream, bool clean) {
    struct backend_worker *backend_worker = upstream->backend_worker;
    upstream_unshare(upstream);
    upstream->delivery.clean = clean || (upstream->connector ? connector_is_shut(upstream->connector)
                                                             : upstream->transport.shutting);
    if (finish_if_done(upstream))
        return;
    size_t backlog = upstream_backlog(upstream);
    if (backend_worker->closing_count >= CLOSING_COUNT_MAX ||
        backend_worker->closing_bytes + backlog > CLOSING_BYTES_MAX) {
        metric_add(&too_many, 1);
        upstream_abort(upstream);
        return;
    }
    upstream->closing = true;
    list_append(&backend_worker->closing, &upstream->node);
    backend_worker->closing_count++;
    backend_worker->closing_bytes += backlog;
    backend_worker->backends->delivering++;
    upstream->delivery.charged = backlog;
    upstream->since_ms = upstream->delivery.moved_ms = upstream_scheduler(upstream)->now_ms;
    upstream->timer.fire = on_timer;
    timer_set(upstream_scheduler(upstream), &upstream->timer, 0);
    upstream_set_owner(upstream, &while_closing, upstream);
    upstream_pause(upstream, false);
    if (upstream->delivery.clean)
        upstream_shut(upstream);
}
