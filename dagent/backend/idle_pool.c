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

void idle_pool_forget(struct upstream *upstream) {
    if (!upstream->pooled)
        return;
    upstream->pooled = false;
    list_remove(&upstream->node);
    timer_cancel(&upstream->timer);
    upstream->state->idle_count--;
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

void idle_pool_trim(struct server_state *state, uint32_t keep) {
    while (state->idle_count > keep)
        discard(CONTAINER_OF(list_pop(&state->idle), struct upstream, node));
}

struct upstream *idle_pool_take(struct server_state *state, enum upstream_reuse reuse) {
    if (reuse == REUSE_NEVER || state->idle_count == 0)
        return NULL;
    struct upstream *upstream = CONTAINER_OF(state->idle.prev, struct upstream, node);
    uint64_t idle_ms = upstream_scheduler(upstream)->now_ms - upstream->since_ms;
    if (reuse == REUSE_RECENT && idle_ms > 0 &&
        (idle_ms > RECENT_MS || !transport_is_quiet(&upstream->transport))) {
        discard(upstream); /* the new connection takes its place, so rare requests do not fill the pool */
        return NULL;
    }
    idle_pool_forget(upstream);
    upstream_set_load(upstream, 1);
    upstream->reused = true;
    metric_add(&reuses, 1);
    return upstream;
}

static bool fit_for_reuse(const struct upstream *upstream) {
    const struct transport *transport = &upstream->transport;
    return !upstream->connector && !list_linked(&upstream->node) && upstream->state &&
           upstream->state->pool && upstream_wanted(upstream) && buffer_len(&transport->out) == 0 &&
           !transport->shutting && !transport->write_failed && !transport_has_news(transport);
}

void upstream_release(struct upstream *upstream) {
    struct server_state *state = upstream->state;
    if (!fit_for_reuse(upstream)) {
        upstream_close(upstream, true);
        return;
    }
    if (state->idle_count >= state->pool->backend->max_idle) {
        metric_add(&pool_full, 1);
        upstream_close(upstream, true);
        return;
    }
    upstream->pooled = true;
    upstream->drained_owed = false;
    list_append(&state->idle, &upstream->node);
    state->idle_count++;
    upstream_set_load(upstream, 0);
    metric_add(&idle_connections, 1);
    upstream->since_ms = upstream_scheduler(upstream)->now_ms;
    upstream->timer.fire = on_timeout;
    timer_set(upstream_scheduler(upstream), &upstream->timer, state->pool->backend->pool_timeout);
    upstream_set_owner(upstream, &while_pooled, upstream);
    upstream_pause(upstream, false);
}
