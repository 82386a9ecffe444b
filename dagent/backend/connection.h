/* The inside of an upstream: its states, its place on a server, and the events of an established one. */
#pragma once

#include "common/net/socket.h"
#include "dagent/backend/context.h"
#include "dagent/backend/transport.h"

enum connection_state {
    CONNECTION_NEW,
    CONNECTION_CONNECTING,         /* its connector waits for a server, or dials one */
    CONNECTION_OPEN,               /* established, and an owner's; it stays so after the server's end */
    CONNECTION_FAILED,             /* it never connected, and waits for its owner to give it up */
    CONNECTION_IDLE,               /* in the idle pool */
    CONNECTION_CLOSING_CONNECTING, /* the owner has left bytes for a server that is not connected yet */
    CONNECTION_CLOSING,            /* the owner has left, and the last bytes are being delivered */
    CONNECTION_FREED,
};

/* While it is idle or closing, an upstream is its own owner, under a handler of idle_pool.c or
 * lingering_close.c. */
struct upstream {
    enum connection_state state; /* written only by connection_enter */
    struct backend_worker *worker;
    const struct upstream_handler *handler;
    void *owner;
    struct worker_server *server; /* NULL if it has none */
    uint32_t load;                /* its part of the server's `active` */
    bool reused;

    struct connector *connector; /* in the two connecting states */
    struct {
        struct buffer bytes;
        bool shut, lost;
    } held; /* what the owner wrote before the connection was established */

    struct transport transport;
    struct event readable, writable;
    bool reading, writing;  /* which of the two events are added */
    struct deferred resume; /* runs the callbacks that are due although no descriptor is ready */
    bool paused, owes_on_drained, end_reported;

    struct {
        struct list node, offer; /* in the worker's `shared`, and in the server's `offered` */
        bool takes_more, surplus;
    } sharing;
    struct buffer_holder backlog; /* its part of max_buffered */

    /* For the idle and the closing states. */
    struct list node;
    struct timer timer;
    uint64_t since_ms;
    struct {
        bool clean;
        size_t counted, left; /* its part of `closing_bytes`; the bytes unacknowledged at the last look */
        uint64_t progress_ms;
    } closing;
};

static inline struct scheduler *connection_scheduler(const struct upstream *upstream) {
    return &upstream->worker->loop->scheduler;
}

static inline bool connection_is_connecting(const struct upstream *upstream) {
    return upstream->state == CONNECTION_CONNECTING || upstream->state == CONNECTION_CLOSING_CONNECTING;
}

static inline size_t connection_backlog(const struct upstream *upstream) {
    return buffer_len(connection_is_connecting(upstream) ? &upstream->held.bytes : &upstream->transport.out);
}

static inline size_t connection_undelivered(const struct upstream *upstream) {
    return connection_backlog(upstream) +
           (connection_is_connecting(upstream) ? 0 : socket_unsent(upstream->transport.fd));
}

struct upstream *connection_new(struct backend_worker *worker); /* NULL without memory */
/* Makes every change of state, and keeps the lists and totals that go with each. */
void connection_enter(struct upstream *upstream, enum connection_state next);
void connection_free(struct upstream *upstream, bool clean); /* cancel its connector first */

/* Leaves its old server. It takes over the place on the new one that the balancer has counted. Accepts NULL.
 */
void connection_set_server(struct upstream *upstream, struct worker_server *server);
void connection_set_load(struct upstream *upstream, uint32_t load);
void connection_offer(struct upstream *upstream, bool takes_more);
void connection_unshare(struct upstream *upstream);
/* A shared connection that takes more, and passes `fits` unless that is NULL. NULL if there is none. */
struct upstream *worker_server_find_shared(struct worker_server *server,
                                           bool (*fits)(void *owner, const void *context),
                                           const void *context);
/* Gives back places on a server, and passes them on to requests that wait. */
void worker_server_release(struct worker_server *server, uint32_t places);
void worker_server_unref(struct worker_server *server);

/* Its transport is established: enters the state that follows, and starts to read. */
void connection_establish(struct upstream *upstream);
/* After any change to the transport or the pause: arranges for whatever must happen next. */
void connection_update(struct upstream *upstream);
void connection_shut(struct upstream *upstream);
/* Takes the upstream from its owner, who may have paused it. */
void connection_become_owner(struct upstream *upstream, const struct upstream_handler *handler);
void connection_count_idle(int change);
void connection_take_transport(struct upstream *upstream, struct transport *into);
/* While the process holds more than max_buffered for servers, cuts this worker's longest stalled connections.
 */
void connections_cut_stalled(struct backend_worker *worker);
