/* One connection to a backend server, as a protocol sees it: bytes in, bytes out, and no socket.
 *
 * All of it belongs to one worker's thread. No callback comes from inside an upstream_ function, and a
 * callback may call any of them, on any upstream. An upstream never frees itself while it has an owner, even
 * after on_end: the owner gives it up with exactly one of upstream_release, upstream_close, upstream_abort or
 * a successful upstream_export. After that call the pointer is dead and no callback comes. */
#pragma once

#include "common/base/buffer.h"
#include "common/config/config.h"

struct backend_worker;
struct upstream;

enum { UPSTREAM_READ_MAX = 256 * 1024 };

enum upstream_end {
    UPSTREAM_CLOSED,    /* by a FIN, or under TLS by close_notify: the only clean end. Writes still go out */
    UPSTREAM_TRUNCATED, /* under TLS, by a FIN without close_notify */
    UPSTREAM_RESET,     /* by a reset or any other fault */
    /* With the rest, no byte that was written has reached any server. */
    UPSTREAM_NO_SERVER,       /* none is up: 503 */
    UPSTREAM_CONNECT_FAILED,  /* the last one tried refused, or failed the TLS handshake: 502 */
    UPSTREAM_CONNECT_TIMEOUT, /* the last one tried did not answer in connect_timeout: 504 */
    UPSTREAM_BUSY,            /* all are at max_connections, and the queue is full or too slow: 503 */
};

static inline bool upstream_never_connected(enum upstream_end end) {
    return end >= UPSTREAM_NO_SERVER;
}

struct upstream_handler {
    /* Optional: a new connection is established. It does not come if upstream_open returned a reused one. */
    void (*on_connected)(void *owner);
    /* Optional: the most that the next on_data may bring; it may not call an upstream_ function. 0 acts as
     * upstream_pause(true), so the owner must resume. */
    size_t (*room)(void *owner);
    /* Optional: the socket is about to be read or flushed, which may lead to no other callback. It may not
     * call an upstream_ function. */
    void (*before_io)(void *owner);
    /* Never empty. The view is of the worker's scratch buffer, and lasts until this returns, even if the
     * upstream is given up meanwhile. */
    void (*on_data)(void *owner, struct bytes data);
    /* Optional: the backlog was not 0 and now is, because it was sent or because writing has failed. */
    void (*on_drained)(void *owner);
    /* At most once, after the last data. A pause holds it back too, unless it never connected. */
    void (*on_end)(void *owner, enum upstream_end end);
    /* Optional, for a shared upstream that has waited under max_connections: its turn has come on a server to
     * which `other_owner` has a connection that takes more. True if the owner has moved its request there and
     * given this upstream up; otherwise this one connects. */
    bool (*move_request)(void *owner, void *other_owner);
};

enum upstream_reuse {
    REUSE_NEVER,  /* a new connection: for a retry or a relay */
    REUSE_RECENT, /* a pooled one only if it was in use a moment ago: for what cannot be sent twice */
    REUSE_ANY,
};

struct upstream_options { /* nothing in it needs to outlast upstream_open */
    /* Of the current config or an older one; then the current backend of that name serves, if there is one.
     */
    const struct config_backend *backend;
    struct ip_port client; /* for balance = source */
    /* Servers, by upstream_server_hash, or 0. The preferred one is taken if it is up, whatever `balance`
     * says. The avoided one has just failed this request, and is taken only if no other is as healthy. */
    uint64_t preferred, avoided;
    enum upstream_reuse reuse;
    struct bytes preface; /* a PROXY header: sent first, and outside TLS. It needs REUSE_NEVER */
    /* Optional, for upstream_open_shared: whether this owner's connection may take the request. */
    bool (*fits)(void *owner, const void *context);
    const void *fits_context;
};

/* Picks a server, and takes a pooled connection or starts a new one, which offers ALPN h2 under TLS if the
 * backend's protocol is h2. A failed connect is retried on other servers, and counted against its own. The
 * owner may write at once. NULL without memory; every other failure comes through on_end. */
struct upstream *upstream_open(struct backend_worker *backend_worker, const struct upstream_options *options,
                               const struct upstream_handler *handler, void *owner);
/* Says who gets the callbacks from now on. A pause stays as it is. */
void upstream_set_owner(struct upstream *upstream, const struct upstream_handler *handler, void *owner);

/* For HTTP/2, whose requests are balanced one by one over connections that carry many. Picks a server, and
 * returns a wanted connection to it, perhaps still connecting, that takes more. Failing that it starts one
 * with no owner, and the caller sets one at once. NULL without memory. */
struct upstream *upstream_open_shared(struct backend_worker *backend_worker,
                                      const struct upstream_options *options);
void *upstream_owner(const struct upstream *upstream);
/* `streams` is the connection's load, for least_connections. If one that has been shared is left when its
 * worker stops, its owner gets on_end, and must give it up there. */
void upstream_share(struct upstream *upstream, uint32_t streams, bool takes_more);

bool upstream_reused(const struct upstream *upstream);
/* The address of the server in use or last tried, or "". It lasts until the next callback or until the
 * upstream is given up, and once connected only the latter. */
const char *upstream_server(const struct upstream *upstream);
/* Names that server alike on every DAgent and in every release. 0 if there is none. */
uint64_t upstream_server_hash(const struct upstream *upstream);
/* For a long-lived connection: false once its server has left the pool, is down or is drained, so start no
 * more on it. */
bool upstream_wanted(const struct upstream *upstream);

/* Sends the parts, joined, and queues what the socket does not take; the owner bounds that by the backlog. If
 * writing fails, the backlog and all later writes are dropped, but reading goes on, so that an early response
 * still arrives and on_end still comes. */
void upstream_write(struct upstream *upstream, const struct bytes *parts, size_t part_count);
size_t upstream_backlog(const struct upstream *upstream);
/* The backlog, and what the socket has taken but the server has not acknowledged. It costs a system call. */
size_t upstream_undelivered(const struct upstream *upstream);
bool upstream_write_failed(const struct upstream *upstream);
/* Half-close: a FIN, under TLS after close_notify, follows the backlog. Later writes are dropped. */
void upstream_shut(struct upstream *upstream);

/* Stops or resumes on_data and on_end. It costs no system call unless data does arrive meanwhile. */
void upstream_pause(struct upstream *upstream, bool paused);

/* For passive ejection: the server has answered, or has failed to. Do not report a reused connection that
 * ended before the first byte of a response, which is no fault of the server's. */
void upstream_report(struct upstream *upstream, bool success);
/* Instead, for a failure that one URL can cause on a healthy server, such as a timeout. It ejects the server
 * only while another one works, so it never empties a pool. */
void upstream_report_suspect(struct upstream *upstream);

/* The exchange is complete both ways: pools the connection. If it is unfit (it has a backlog, has ended, or
 * is not wanted) or the pool is full, this is a clean upstream_close. */
void upstream_release(struct upstream *upstream);
/* Goes on alone, for a bounded time: finishes connecting if there is anything to send, delivers the backlog
 * and drops what arrives. Then it ends cleanly, or else with a reset once the server has acknowledged every
 * byte. After upstream_shut it always ends cleanly. */
void upstream_close(struct upstream *upstream, bool clean);
/* Drops the backlog and resets the connection now. Accepts NULL. */
void upstream_abort(struct upstream *upstream);

/* For an upgrade in place: gives up the descriptor and the backlog, and under TLS puts the keys and what has
 * been read ahead into `tls`. False, and nothing changes, while connecting or after a fault; and under TLS if
 * `tls` is NULL, the record layer lacks the suite, or a handshake message is half read. */
MUST_CHECK bool upstream_export(struct upstream *upstream, int *fd, struct buffer *backlog,
                                struct buffer *tls);
/* The same for a process that may follow this one after a crash, so nothing is given up. It is false too
 * while any byte of either direction is in this process. */
MUST_CHECK bool upstream_describe(const struct upstream *upstream, int *fd, struct buffer *tls);
/* The reverse of either; it takes the descriptor and the backlog either way. The owner repeats any
 * upstream_shut, and hears again of an end that its predecessor had seen. It counts towards its server in the
 * named backend, or for "" in any. NULL without memory. */
struct upstream *upstream_import(struct backend_worker *backend_worker, const char *backend, int fd,
                                 struct buffer *backlog, struct bytes tls,
                                 const struct upstream_handler *handler, void *owner);
