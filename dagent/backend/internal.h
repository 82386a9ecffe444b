/* What the files behind upstream.h and backends.h share. Nothing outside this folder includes it. */
#pragma once

#include <pthread.h>

#include "common/base/idmap.h"
#include "dagent/backend/backends.h"
#include "dagent/backend/balance.h"
#include "dagent/backend/transport.h"

struct backends {
    struct loop *loop;
    struct resolver *resolver;
    struct deferred rebuild;
    struct timer retry;   /* after memory has run out */
    pthread_mutex_t lock; /* held to replace `set`, and by a worker to take a reference to it */
    struct server_set *set;
    _Atomic uint64_t generation; /* the server set's, so that a worker locks only when there is a new one */
    _Atomic uint32_t delivering;
};

struct server_state { /* one worker's dealings with one server */
    struct candidate candidate;
    struct idmap_node by_server;
    uint32_t references;     /* the worker's server set, and each connection */
    const struct pool *pool; /* NULL once the server has left it */
    struct list idle;        /* the longest unused first */
    uint32_t idle_count;
    struct list open; /* the shared connections that take more */
};

struct backend_worker {
    struct backends *backends;
    struct loop *loop;
    struct server_set *set;
    struct candidate **candidates; /* of a server state for each of the server set's members */
    struct idmap states;
    struct timer follow;
    struct list shared, closing;
    size_t closing_count, closing_bytes;
    uint8_t scratch[UPSTREAM_READ_MAX];
};

/* While it is pooled or closing, an upstream is its own owner, under the handler of pooling.c or closing.c.
 */
struct upstream {
    struct backend_worker *backend_worker;
    const struct upstream_handler *handler;
    void *owner;
    struct server_state *state;  /* NULL if it has no server */
    struct connector *connector; /* until it is established */
    struct transport transport;
    struct event readable, writable;
    struct deferred resume; /* for what a call leaves to do, and no descriptor will announce */
    bool reading, writing;  /* which of the two events are added */
    bool paused, reused, drained_owed, end_told, pooled, closing;

    uint32_t load; /* its part of the server's `active` */
    bool takes_more;
    struct list offer; /* among its server state's open connections */

    struct list node; /* among the pooled, the shared or the closing */
    struct timer timer;
    uint64_t since_ms;
    struct {
        bool clean;
        size_t charged, left; /* the backlog at the start, and the bytes unacknowledged at the last look */
        uint64_t moved_ms;
    } delivery;
};

static inline struct scheduler *upstream_scheduler(const struct upstream *upstream) {
    return &upstream->backend_worker->loop->scheduler;
}

static inline struct server_state *server_state_of(struct candidate *candidate) {
    return candidate ? CONTAINER_OF(candidate, struct server_state, candidate) : NULL;
}

/* upstreams.c */
struct server_state *backend_worker_pick(struct backend_worker *backend_worker, const struct pool *pool,
                                         const struct balance_query *query);
struct server_state *backend_worker_server_at(struct backend_worker *backend_worker,
                                              const struct address *address);
void server_state_unref(struct server_state *state);

/* upstream.c */
void upstream_set_server(struct upstream *upstream,
                         struct server_state *state); /* leaves the old one; accepts NULL */
void upstream_set_load(struct upstream *upstream, uint32_t load);
void upstream_unshare(struct upstream *upstream);
void upstream_attach_events(struct upstream *upstream); /* to the transport's new descriptor */
bool upstream_wait_for(struct upstream *upstream, bool reading, bool writing);
void upstream_update_events(
    struct upstream *upstream); /* arranges for whatever an established one must do next */
void upstream_destroy(struct upstream *upstream, bool clean);

/* dial.c */
MUST_CHECK bool connector_begin(struct upstream *upstream, const struct upstream_options *request,
                                struct server_state *first_choice);
void connector_continue(struct upstream *upstream); /* it may call the owner, and so comes last */
void connector_hold(struct connector *connector, const struct bytes *parts, size_t part_count);
void connector_shut(struct connector *connector);
size_t connector_backlog(const struct connector *connector);
bool connector_is_shut(const struct connector *connector);
void connector_free(struct connector *connector); /* accepts NULL */

/* pooling.c */
struct upstream *idle_pool_take(struct server_state *state,
                                enum upstream_reuse reuse); /* NULL if none will do */
void idle_pool_forget(struct upstream *upstream);
void idle_pool_trim(struct server_state *state, uint32_t keep);

/* closing.c */
void closing_forget(struct upstream *upstream);
