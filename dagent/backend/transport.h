/* A socket to a server, plain or under TLS, with its queue of unsent bytes. It never waits and knows no loop.
 */
#pragma once

#include "dagent/backend/pool.h"
#include "dagent/backend/tls_records.h"
#include "dagent/backend/upstream.h"

struct transport { /* only transport_move may move one that is open */
    int fd;        /* -1 while closed */
    SSL *ssl;      /* during the handshake; after it, only with a suite that the record layer lacks */
    struct tls_records *records; /* or else this, after the handshake */
    struct buffer out;           /* as it goes on the wire */
    bool needs_h2;
    bool fin_is_clean;   /* under TLS, even without close_notify */
    bool shutting, shut; /* a FIN is asked for, and has been given to the kernel */
    bool write_failed;
    bool was_reset; /* a write took the socket's error, so that a read would see a clean end */
    bool ended;     /* nothing more will be read, for the reason in `end` */
    bool buffered;  /* TLS may yield more although the socket is not readable */
    enum upstream_end end;
};

enum transport_progress { TRANSPORT_READY, TRANSPORT_WANTS_READ, TRANSPORT_WANTS_WRITE, TRANSPORT_FAILED };

/* Starts to connect. `preface` goes first, outside TLS. False and errno on failure. */
bool transport_start(struct transport *transport, const struct pool *pool, const struct server *server,
                     struct bytes preface);
/* Goes on with an established socket, which it takes even on failure, as it does `backlog`. `tls` is empty,
 * or from tls_records_save. */
MUST_CHECK bool transport_adopt(struct transport *transport, int fd, struct buffer *backlog,
                                struct bytes tls);
void transport_move(struct transport *to, struct transport *from); /* leaves `from` closed */
/* Takes the connect and any handshake as far as they go now. */
enum transport_progress transport_establish(struct transport *transport, struct error *error);

/* 0 if there is nothing now, or ever: see `ended`. */
size_t transport_read(struct transport *transport, uint8_t *into, size_t size);
/* Whether a read would yield something that no event will announce. */
static inline bool transport_has_news(const struct transport *transport) {
    return transport->buffered || transport->ended;
}
/* Asks the kernel whether nothing at all, not even an end, waits to be read. */
bool transport_is_quiet(const struct transport *transport);

/* What the socket does not take waits in `out` for transport_flush. */
void transport_write(struct transport *transport, const struct bytes *parts, size_t part_count);
void transport_flush(struct transport *transport);
void transport_shut(struct transport *transport);
/* Ends both directions as a fault. */
void transport_break(struct transport *transport);

/* With a FIN, or else with a reset. Accepts one that is closed. */
void transport_close(struct transport *transport, bool clean);
