/* Idle connections. They stay in the event loop, so one that its server closes leaves the pool at once, and
 * taking or returning one costs no system call. */
#include "common/base/metrics.h"
#include "dagent/backend/internal.h"

/* Well below the shortest keep-alive timeout that servers use, which is a second or two. */
enum { RECENT_MS = 500 };

DEFINE_GAUGE(idle_connections, "cssl_backend_idle_connections", "", "Pooled backend connections.")
DEFINE_COUNTER(reuses, "cssl_backend_reuses_total", "",
               "Times that a pooled backend connection was used again.")
DEFINE_LIMIT_COUNTER(pool_full, "max_idle")

void pooling_forget(struct upstream *upstream) {
    if (!upstream->pooled)
        return;
    upstream->pooled = false;
    list_remove(&upstream->node);
    timer_cancel(&upstream->timer);
    upstream->berth->idle_count--;
    metric_add(&idle_connections, -1);
}

static void discard(struct upstream *upstream) {
    transport_shut(&upstream->transport);
    upstream_destroy(upstream, true);
}

static void on_stray_data(void *owner, struct bytes data UNUSED) {
    discard(owner);
}

static void on_end(void *owner, enum upstream_end end UNUSED) {
    discard(owner);
}

static void on_timeout(struct timer *timer) {
    discard(CONTAINER_OF(timer, struct upstream, timer));
}

static const struct upstream_handler while_pooled = { .on_data = on_stray_data, .on_end = on_end };

void pooling_trim(struct berth *berth, uint32_t keep) {
    while (berth->idle_count > keep)
        discard(CONTAINER_OF(list_pop(&berth->idle), struct upstream, node));
}

struct upstream *pooling_take(struct berth *berth, enum upstream_reuse reuse) {
    if (reuse == REUSE_NEVER || berth->idle_count == 0)
        return NULL;
    struct upstream *upstream = CONTAINER_OF(berth->idle.prev, struct upstream, node);
    uint64_t idle_ms = upstream_agenda(upstream)->now_ms - upstream->since_ms;
    if (reuse == REUSE_RECENT && idle_ms > 0 &&
        (idle_ms > RECENT_MS || !transport_is_quiet(&upstream->transport))) {
        discard(upstream); /* the new connection takes its place, so rare requests do not fill the pool */
        return NULL;
    }
    pooling_forget(upstream);
    upstream_weigh(upstream, 1);
    upstream->reused = true;
    metric_add(&reuses, 1);
    return upstream;
}

static bool fit_for_reuse(const struct upstream *upstream) {
    const struct transport *transport = &upstream->transport;
    return !upstream->dial && !list_linked(&upstream->node) && upstream->berth && upstream->berth->pool &&
           upstream_wanted(upstream) && buffer_len(&transport->out) == 0 && !transport->shutting &&
           !transport->write_failed && !transport_has_news(transport);
}

void upstream_release(struct upstream *upstream) {
    struct berth *berth = upstream->berth;
    if (!fit_for_reuse(upstream)) {
        upstream_close(upstream, true);
        return;
    }
    if (berth->idle_count >= berth->pool->backend->max_idle) {
        metric_add(&pool_full, 1);
        upstream_close(upstream, true);
        return;
    }
    upstream->pooled = true;
    upstream->drained_owed = false;
    list_append(&berth->idle, &upstream->node);
    berth->idle_count++;
    upstream_weigh(upstream, 0);
    metric_add(&idle_connections, 1);
    upstream->since_ms = upstream_agenda(upstream)->now_ms;
    upstream->timer.fire = on_timeout;
    timer_set(upstream_agenda(upstream), &upstream->timer, berth->pool->backend->pool_timeout);
    upstream_set_owner(upstream, &while_pooled, upstream);
    upstream_pause(upstream, false);
}
