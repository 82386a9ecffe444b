#include "dagent/backend/idle_pool.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"

/* Well below the shortest keep-alive timeout that servers use, which is a second or two. */
enum { RECENT_MS = 500 };

struct common_idle {
    struct list node;
    struct transport transport;
    uint64_t since_ms; /* by the monotonic clock */
};

DEFINE_COUNTER(reuses, "cssl_backend_reuses_total", "",
               "Times that a pooled backend connection was used again.")
DEFINE_LIMIT_COUNTER(pool_full, "max_idle")

static void discard(struct upstream *upstream) {
    transport_shut(&upstream->transport);
    connection_free(upstream, true);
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

static const struct upstream_handler while_idle = { .on_data = on_stray_data, .on_end = on_end };

void idle_pool_trim(struct worker_server *server, uint32_t keep) {
    while (server->idle_count > keep)
        discard(CONTAINER_OF(list_pop(&server->idle), struct upstream, node));
}

struct upstream *idle_pool_take(struct worker_server *server, enum upstream_reuse reuse) {
    if (reuse == REUSE_NEVER || server->idle_count == 0)
        return NULL;
    struct upstream *upstream = CONTAINER_OF(server->idle.prev, struct upstream, node);
    uint64_t idle_ms = connection_scheduler(upstream)->now_ms - upstream->since_ms;
    if (reuse == REUSE_RECENT && idle_ms > 0 &&
        (idle_ms > RECENT_MS || !transport_is_quiet(&upstream->transport))) {
        discard(upstream); /* the new connection takes its place, so rare requests do not fill the pool */
        return NULL;
    }
    connection_enter(upstream, CONNECTION_OPEN);
    upstream->load = 1;
    upstream->reused = true;
    metric_add(&reuses, 1);
    return upstream;
}

/* The newest, or else the oldest, if that has been idle for so long. NULL if there is none. */
static struct common_idle *common_pop(struct server *server, bool newest, uint64_t idle_ms) {
    struct common_idle *idle = NULL;
    pthread_mutex_lock(&server->lock);
    if (!list_empty(&server->common_idle)) {
        idle = CONTAINER_OF(newest ? server->common_idle.prev : server->common_idle.next, struct common_idle,
                            node);
        if (clock_monotonic_ms() >= idle->since_ms + idle_ms)
            list_remove(&idle->node);
        else
            idle = NULL;
    }
    pthread_mutex_unlock(&server->lock);
    if (idle)
        connection_count_idle(-1);
    return idle;
}

static void common_discard(struct common_idle *idle) {
    transport_shut(&idle->transport);
    transport_close(&idle->transport, true);
    free(idle);
}

bool idle_pool_take_common(struct worker_server *server, enum upstream_reuse reuse, struct transport *into) {
    struct common_idle *idle =
        server->pool->backend->max_connections > 0 ? common_pop(server->server, true, 0) : NULL;
    if (!idle)
        return false;
    if (reuse == REUSE_NEVER ||
        (reuse == REUSE_RECENT && clock_monotonic_ms() - idle->since_ms > RECENT_MS) ||
        !transport_is_quiet(&idle->transport)) {
        common_discard(idle);
        return false;
    }
    transport_move(into, &idle->transport);
    free(idle);
    metric_add(&reuses, 1);
    return true;
}

void idle_pool_expire_common(struct server *server, uint64_t idle_ms) {
    for (struct common_idle *idle; (idle = common_pop(server, false, idle_ms));)
        common_discard(idle);
}

static bool put_common(struct upstream *upstream) {
    struct server *server = upstream->server->server;
    struct common_idle *idle = calloc(1, sizeof *idle);
    if (!idle)
        return false;
    connection_take_transport(upstream, &idle->transport);
    idle->since_ms = clock_monotonic_ms();
    connection_count_idle(1);
    pthread_mutex_lock(&server->lock);
    list_append(&server->common_idle, &idle->node);
    pthread_mutex_unlock(&server->lock);
    connection_free(upstream, true); /* last, so that whoever gets its place finds the connection */
    return true;
}

bool idle_pool_put(struct upstream *upstream) {
    const struct config_backend *backend = upstream->server->pool->backend;
    if (upstream->server->idle_count >= backend->max_idle) {
        metric_add(&pool_full, 1);
        return false;
    }
    if (backend->max_connections > 0)
        return put_common(upstream);
    connection_enter(upstream, CONNECTION_IDLE);
    connection_set_load(upstream, 0);
    upstream->timer.fire = on_timeout;
    timer_set(connection_scheduler(upstream), &upstream->timer, backend->pool_timeout);
    upstream->owes_on_drained = false;
    connection_become_owner(upstream, &while_idle);
    return true;
}
