/* A client's connection as the protocols inside TLS see it: plaintext in, plaintext out, and no socket.
 * No callback of a protocol comes from inside a conduit_ function. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/scheduler.h"
#include "common/config/config.h"
#include "common/wire/messages.h"

struct conduit;

struct surroundings { /* one per worker */
    struct agenda *agenda;
    const struct config *config; /* the current one; take a reference to keep it past a callback */
    struct upstreams *upstreams;
    struct access_log_writer *access_log; /* NULL while the log is off */
};

struct conduit_facts {
    uint64_t number; /* for LOG_CONN */
    struct ip_port client, local;
    struct msg_session session; /* without its secrets; the views last as long as the conduit */
};

enum input_end {
    INPUT_CLOSED, /* by close_notify: the only clean end */
    INPUT_FIN,    /* by a FIN without it; the client may still be reading */
    INPUT_CUT, /* the client is gone or at fault, and writes go nowhere. It may follow either of the others */
};

/* What a relayed connection needs to go on in the DAgent's successor. */
struct relay_state {
    int backend_fd;
    struct buffer to_backend;
    uint8_t flags; /* the relay's own */
    bool shut;     /* the stream's own: close_notify has been sealed */
};

/* Each callback gets the state that was given to conduit_serve. */
struct protocol {
    /* It must take all. `replayed`: a dead DAgent may have acted on these bytes already. */
    void (*on_data)(void *state, struct bytes plaintext, bool replayed);
    /* Behind the last data. Deliver what was received, then end the conduit. */
    void (*on_input_end)(void *state, enum input_end end);
    /* conduit_room was 0, and is no longer. */
    void (*on_room)(void *state);
    /* Optional: the session is asked to leave or close but is not at rest. HTTP/2 answers with GOAWAY. */
    void (*on_drain)(void *state);
    /* Optional: gives up its backend socket and its buffer; on_close follows. False if it cannot. */
    bool (*hand_over)(void *state, struct relay_state *relay);
    /* Always the last, and comes exactly once: free the state. Whatever is unfinished has been cut. */
    void (*on_close)(void *state);
};

/* Says who gets the callbacks from now on. A protocol that passes the conduit on gets no on_close. */
void conduit_serve(struct conduit *stream, const struct protocol *protocol, void *state);

struct surroundings *conduit_surroundings(const struct conduit *stream);
void conduit_facts(const struct conduit *stream, struct conduit_facts *facts);

enum conduit_then {
    CONDUIT_MORE,
    /* With this write the session is at rest: the protocol holds no byte and no backend connection, and will
     * write nothing until more data comes. Say it too, with no parts, when data has left it at rest. */
    CONDUIT_REST,
    CONDUIT_SHUT,  /* close_notify follows; the client's data still arrives */
    CONDUIT_CLOSE, /* close_notify follows, unless it has been sent, and the conduit ends */
    CONDUIT_CUT,   /* a fatal alert or a reset follows, and the conduit ends */
};

enum { CONDUIT_OVERDRAFT = 192 * 1024 };

/* How much plaintext the client can take now. Writes may pass it by CONDUIT_OVERDRAFT in all, so that a head
 * or an error page never has to wait. */
size_t conduit_room(struct conduit *stream);

/* Seals the parts, joined, at once. After the conduit has been ended, writes do nothing, and only on_close
 * comes, at the end of the turn at the latest. */
void conduit_write(struct conduit *stream, const struct bytes *parts, size_t part_count,
                   enum conduit_then then);

static inline void conduit_finish(struct conduit *stream, bool clean) {
    conduit_write(stream, NULL, 0, clean ? CONDUIT_CLOSE : CONDUIT_CUT);
}

/* While paused, the client gets no new credit: at most WINDOW + WINDOW_SLACK more bytes arrive. */
void conduit_pause(struct conduit *stream, bool paused);
