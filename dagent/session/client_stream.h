/* A client's connection as the protocols inside TLS see it: plaintext in, plaintext out, and no socket.
 * No callback of a protocol comes from inside a client_stream_ function. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/scheduler.h"
#include "common/config/config.h"
#include "common/wire/messages.h"

struct client_stream;

struct worker_context { /* one per worker */
    struct scheduler *scheduler;
    const struct config *config;           /* the current one; take a reference to keep it past a callback */
    const struct revocations *revocations; /* NULL if the config has no list */
    struct backend_worker *backend_worker;
    struct access_log_writer *access_log; /* NULL while the log is off */
};

struct connection_info {
    uint64_t number; /* for LOG_CONN */
    struct ip_port client, local;
    struct msg_session session; /* without its secrets; the views last as long as the client stream */
};

enum input_end {
    INPUT_CLOSED, /* by close_notify: the only clean end */
    INPUT_FIN,    /* by a FIN without it; the client may still be reading */
    INPUT_CUT, /* the client is gone or at fault, and writes go nowhere. It may follow either of the others */
};

struct relay_log { /* what the access log will say of a relay */
    uint64_t started_us, bytes_in, bytes_out;
    struct ip_port client;
    struct bytes backend, route; /* their names */
};

/* What a relayed connection needs to go on in the DAgent's successor. */
struct relay_state {
    int backend_fd;
    struct buffer to_backend;
    struct buffer backend_tls; /* empty for a plain backend */
    bool may_use_tls;          /* the successor can go on with a TLS backend */
    uint8_t flags;             /* the relay's own */
    bool shut;                 /* the stream's own: close_notify has been sealed */
    bool has_log;              /* after a crash; in an upgrade each process logs its own part */
    struct relay_log log;
    struct slot *slot; /* if a crashed process has left the relay, this holds all of it but the descriptor */
};

static inline void relay_state_free_buffers(struct relay_state *relay) {
    buffer_free(&relay->to_backend);
    buffer_free(&relay->backend_tls);
}

/* Each callback gets the state that was given to client_stream_serve. */
struct protocol {
    /* It must take all. `replayed`: a dead DAgent may have acted on these bytes already. */
    void (*on_data)(void *state, struct bytes plaintext, bool replayed);
    /* After the last data. Deliver what was received, then end the client stream. */
    void (*on_input_end)(void *state, enum input_end end);
    /* client_stream_room was 0, and is no longer. */
    void (*on_room)(void *state);
    /* Optional: the session is to close as soon as no request would fail. HTTP/2 answers with GOAWAY. */
    void (*on_drain)(void *state);
    /* Optional, and only where checkpoints are kept: the GAgent wants to move a session that is not at rest.
     * If nothing would be lost, write a last checkpoint and return true; on_close follows. */
    bool (*suspend)(void *state, enum move_reason reason);
    /* Optional, and comes once: `suspend` has declined a move that is needed. The GAgent asks again every
     * 200 ms and at each rest. Without this callback, on_drain comes instead. */
    void (*on_move_wanted)(void *state);
    /* Optional: the GAgent may lack the last base, so rebase as soon as that is possible. */
    void (*on_checkpoint_wanted)(void *state);
    /* Optional: gives up its backend socket and its buffer; on_close follows. False if it cannot. */
    bool (*hand_over)(void *state, struct relay_state *relay);
    /* Optional, with hand_over: says the same but gives up nothing, so that the relay can outlive a crash.
     * False while it holds any byte. A protocol that has it must call client_stream_touch. */
    bool (*describe)(void *state, struct relay_state *relay);
    /* Optional: how much of the client's data still waits for the backend, in our buffers or the kernel's.
     * The client's window grows only by what has really left. It must not call the client stream. */
    size_t (*backlog)(void *state);
    /* Always the last, and comes exactly once: free the state. Whatever is unfinished has been cut. */
    void (*on_close)(void *state);
};

/* Says who gets the callbacks from now on. A protocol that passes the client stream on gets no on_close. */
void client_stream_serve(struct client_stream *stream, const struct protocol *protocol, void *state);

/* Call it before changing what `describe` would say, and before any use of the backend's socket. Inside
 * on_data and on_input_end it has been called already. */
void client_stream_touch(struct client_stream *stream);

struct worker_context *client_stream_context(const struct client_stream *stream);
void client_stream_info(const struct client_stream *stream, struct connection_info *info);
/* False while it waits for a new link. It has no room then, and another DAgent may have taken its place. */
bool client_stream_is_linked(const struct client_stream *stream);

enum write_end {
    WRITE_MORE,
    /* With this write the session is at rest: the protocol holds no byte and no backend connection, and will
     * write nothing until more data comes. Say it too, with no parts, when data has left it at rest. */
    WRITE_REST,
    WRITE_SHUT,  /* close_notify follows; the client's data still arrives */
    WRITE_CLOSE, /* close_notify follows, unless it has been sent, and the client stream ends */
    WRITE_CUT,   /* a fatal alert or a reset follows, and the client stream ends */
};

enum { CLIENT_STREAM_SLACK = 192 * 1024 };

/* How much plaintext the client can take now. Writes may pass it by CLIENT_STREAM_SLACK in all, so that a
 * head or an error page never has to wait. */
size_t client_stream_room(struct client_stream *stream);

/* Seals the parts, joined, at once. After the client stream has been ended, writes do nothing, and only
 * on_close comes, at the end of the turn at the latest. */
void client_stream_write(struct client_stream *stream, const struct bytes *parts, size_t part_count,
                         enum write_end then);

static inline void client_stream_finish(struct client_stream *stream, bool clean) {
    client_stream_write(stream, NULL, 0, clean ? WRITE_CLOSE : WRITE_CUT);
}

/* Seals one empty record. A client that has closed its socket answers it with a reset. */
void client_stream_probe(struct client_stream *stream);

/* A checkpoint lets another DAgent go on in the midst of requests. Its base stands for all input up to the
 * read cursor; the GAgent replays what came after that. Its state is exact as of the last record sent. */
struct checkpoint {
    struct bytes base, state; /* both empty for a new connection, and for HTTP/1 at rest */
    bool may_repeat;          /* false after two failovers without progress: even safe requests get 502 */
};

/* The checkpoint to start from. It is valid only inside http1_serve and http2_serve. */
const struct checkpoint *client_stream_checkpoint(const struct client_stream *stream);
/* Whether on_data has yet to deliver input that a lost DAgent may have acted on. */
bool client_stream_awaits_replay(const struct client_stream *stream);
/* False if an agent of release 0.1.0 is on the path; then the next two save nothing. */
bool client_stream_keeps_checkpoints(const struct client_stream *stream);
/* As client_stream_write with WRITE_MORE, which by itself leaves the connection unable to fail over until
 * the next checkpoint. `state` is exact once the parts, if there are any, have reached the client. */
void client_stream_write_checkpoint(struct client_stream *stream, const struct bytes *parts,
                                    size_t part_count, struct bytes state);
/* Moves the read cursor past all plaintext that on_data has delivered, for which `base` and `state` must
 * stand. `idle`: no request is open, so the session is at rest. False, and nothing changes, if it cannot. */
bool client_stream_rebase(struct client_stream *stream, struct bytes base, struct bytes state, bool idle);

/* While paused, the client gets no new credit: at most WINDOW_MAX + WINDOW_SLACK more bytes arrive. */
void client_stream_pause(struct client_stream *stream, bool paused);
