/* Stream sockets: all non-blocking, closed on exec, and without Nagle's delay. */
#pragma once

#include <errno.h>

#include "common/net/address.h"

/* Starts to connect; the socket turns writable when that ends. -1 and errno on failure. */
int socket_connect(const struct address *address);
/* The same, but it fails with EMFILE rather than take one of the last descriptors, which `cssl status`, a
 * reload or a peer's link may need. */
enum { DESCRIPTORS_FOR_OPERATORS = 8 };
int socket_connect_sparingly(const struct address *address);
/* 0 once a connect has succeeded, or else its errno. */
int socket_pending_error(int fd);

/* Binds, but does not listen yet. A stale Unix socket is replaced, [::] takes IPv4 too unless `v6_only`, and
 * `shared` sets SO_REUSEPORT. -1 on failure. */
struct bind_options {
    bool shared, v6_only;
};
int socket_bind(const struct address *address, struct bind_options options, struct error *error);
bool socket_listen(int fd, struct error *error);
int socket_accept(int listener, struct address *peer);
bool socket_local_address(int fd, struct address *address);

/* The first address of an endpoint to bind to. It may block on a look-up. */
bool socket_resolve_now(const struct endpoint *endpoint, struct address *address, struct error *error);

/* Has TCP probe a connection that was silent for so long, and end it after three lost probes. 0 does nothing.
 */
void socket_keepalive(int fd, uint32_t idle_ms);
/* Closes with a reset, so that the peer cannot take it for a clean end. */
void socket_reset(int fd);
/* Bytes written that the peer has not acknowledged. */
size_t socket_unsent(int fd);

static inline bool socket_should_retry(int code) {
    return code == EAGAIN || code == EINTR;
}

/* Whether accepting must pause: the connection stays queued, so trying again at once would spin. */
static inline bool socket_out_of_resources(int code) {
    return code == EMFILE || code == ENFILE || code == ENOBUFS || code == ENOMEM;
}

/* As send and recv on a Unix socket, with a descriptor, or -1 for none. */
ssize_t socket_send_with(int socket_fd, struct bytes data, int fd);
ssize_t socket_receive_with(int socket_fd, void *room, size_t len, int *fd);
