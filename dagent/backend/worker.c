/* A worker's part of the backends: its start, its end and its housekeeping. */
#include <stdlib.h>

#include "dagent/backend/idle_pool.h"
#include "dagent/backend/pick.h"

enum { HOUSEKEEPING_INTERVAL_MS = 1000, STALL_WATCH_INTERVAL_MS = 250 };

void backend_worker_refresh(struct backend_worker *worker) {
    pick_follow_set(worker);
}

static void expire_common_idle(struct idmap_node *node, void *context UNUSED) {
    struct worker_server *server = CONTAINER_OF(node, struct worker_server, by_id);
    if (server->pool->backend->max_connections > 0)
        idle_pool_expire_common(server->server, server->pool->backend->pool_timeout);
}

static void on_housekeeping(struct timer *timer) {
    struct backend_worker *worker = CONTAINER_OF(timer, struct backend_worker, housekeeping);
    timer_repeat(&worker->loop->scheduler, timer, HOUSEKEEPING_INTERVAL_MS);
    pick_follow_set(worker); /* so that an idle worker, too, lets go of servers that have left */
    idmap_each(&worker->servers, expire_common_idle, NULL);
}

static void on_stall_watch(struct timer *timer) {
    struct backend_worker *worker = CONTAINER_OF(timer, struct backend_worker, stall_watch);
    timer_repeat(&worker->loop->scheduler, timer, STALL_WATCH_INTERVAL_MS);
    connections_cut_stalled(worker);
}

struct backend_worker *backend_worker_new(struct backends *backends, struct loop *loop) {
    struct backend_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return NULL;
    worker->backends = backends;
    worker->loop = loop;
    worker->housekeeping.fire = on_housekeeping;
    list_init(&worker->shared);
    list_init(&worker->closing);
    buffer_account_open(&worker->unsent, &backends->unsent);
    worker->stall_watch.fire = on_stall_watch;
    timer_repeat(&loop->scheduler, &worker->stall_watch, STALL_WATCH_INTERVAL_MS);
    timer_repeat(&loop->scheduler, &worker->housekeeping, HOUSEKEEPING_INTERVAL_MS);
    pick_follow_set(worker);
    if (wait_inbox_open(&worker->inbox, loop) && worker->set)
        return worker;
    backend_worker_free(worker);
    return NULL;
}

void backend_worker_free(struct backend_worker *worker) {
    if (!worker)
        return;
    for (struct list *node; (node = list_pop(&worker->shared));) {
        struct upstream *upstream = CONTAINER_OF(node, struct upstream, sharing.node);
        upstream->handler->on_end(upstream->owner, UPSTREAM_RESET);
    }
    for (struct list *node; (node = list_pop(&worker->closing));)
        upstream_abort(CONTAINER_OF(node, struct upstream, node));
    pick_leave_set(worker);
    wait_inbox_close(&worker->inbox);
    timer_cancel(&worker->housekeeping);
    timer_cancel(&worker->stall_watch);
    buffer_account_close(&worker->unsent);
    free(worker);
}
