/* The state that the files of this folder share: the process's, and each worker's. Nothing outside includes
 * it. */
#pragma once

#include "common/wire/buffer_total.h"
#include "dagent/backend/backends.h"
#include "dagent/backend/balance.h"
#include "dagent/backend/server_set.h"
#include "dagent/backend/upstream.h"
#include "dagent/backend/wait_queue.h"

struct backends {
    /* The control thread's. */
    struct loop *loop;
    struct resolver *resolver;
    struct deferred rebuild;
    struct timer retry; /* after memory has run out */
    backends_observer *observer;
    void *observer_context;
    struct buffer drained; /* "BACKEND/ADDRESS", each ended by a NUL */
    struct {
        uint64_t version, bits;
    } without_servers; /* the last result of backends_without_servers */

    pthread_mutex_t lock; /* held to replace `set`, and by a worker to take a reference to it */
    struct server_set *set;
    _Atomic uint64_t generation; /* the server set's, so that a worker locks only when there is a new one */

    /* Totals over all workers. */
    _Atomic uint32_t closing_count;
    _Atomic uint64_t closing_bytes;
    struct buffer_total unsent;
};

struct worker_server { /* one worker's connections to one server */
    struct server *server;
    struct idmap_node by_id;
    uint32_t references;     /* the worker's table, and each connection */
    const struct pool *pool; /* these two are NULL once the server has left the pool */
    const struct pool_server *member;
    struct list idle; /* the longest unused first */
    uint32_t idle_count;
    struct list offered; /* the shared connections that take more streams */
};

struct backend_worker {
    struct backends *backends;
    struct loop *loop;
    struct server_set *set;
    struct balancer *balancers; /* one for each pool of `set` */
    struct idmap servers;       /* of struct worker_server, made when the worker first picks a server */
    struct wait_inbox inbox;
    struct timer housekeeping, stall_watch;
    struct list shared, closing;
    struct buffer_account unsent;
    uint8_t scratch[UPSTREAM_READ_MAX];
};
