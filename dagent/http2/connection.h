/* One HTTP/2 connection (RFC 9113), as a server or as a client: frames, stream states, flow control and flood
 * limits. It knows no socket and no clock, and nothing of what the fields mean.
 *
 * Whatever is sent goes straight into an output queue, so the connection's state always describes the end of
 * that queue. Only content that has no credit or no room waits in its stream. */
#pragma once

#include "common/base/list.h"
#include "common/base/token_bucket.h"
#include "dagent/http2/frame_reader.h"
#include "dagent/http2/hpack.h"

#define CONTENT_UNLIMITED UINT64_MAX

enum { HTTP2_PENDING_FULL = 16 * 1024 }; /* with this much waiting in a stream, its source should pause */

/* How far one direction of a stream has come. Saved state holds these numbers. */
enum message_phase {
    MESSAGE_HEAD, /* the final head is still to come */
    MESSAGE_BODY,
    MESSAGE_ENDING, /* only for sending: the end of the body waits behind pending content */
    MESSAGE_ENDED,
};

struct http2_stream { /* embedded by its owner; all zeroes is one that has not been opened */
    uint32_t id;
    bool open;          /* in any state but "idle" and "closed" */
    bool may_end_short; /* set by the owner: content_left may be above 0 when the peer ends the stream */
    enum message_phase sending, receiving;
    int32_t send_window, receive_window;
    uint32_t unconsumed;   /* content that was received, and for which the peer gets no new credit yet */
    uint64_t content_left; /* that the peer must still send, or CONTENT_UNLIMITED */
    uint64_t content_sent, content_consumed;
    struct buffer pending;
    struct header_list trailers; /* to follow the pending content */
    struct list ready_node;
};

enum stream_closer { CLOSED_NORMALLY, CLOSED_BY_PEER, CLOSED_BY_US };

struct http2_connection;

/* No callback may free a stream or the connection, or call http2_flush. A callback that is given a header
 * list may keep it with header_list_move. */
struct http2_handler {
    /* How many bytes the transport takes now. A write may pass this by one header block. */
    size_t (*room)(struct http2_connection *connection);
    /* `complete`: the output queue is empty after these parts, so the state is exactly what they imply. */
    void (*write)(struct http2_connection *connection, const struct bytes *parts, size_t count,
                  bool complete);
    /* Server only. It must call http2_accept or http2_refuse. */
    void (*on_request)(struct http2_connection *connection, uint32_t id, struct header_list *head,
                       bool ended);
    /* Client only. For a final head, it calls http2_expect_content. If that ends the stream, on_content
     * follows. */
    void (*on_response)(struct http2_stream *stream, struct header_list *head, bool ended);
    void (*on_content)(struct http2_stream *stream, struct bytes content, bool ended);
    void (*on_trailers)(struct http2_stream *stream, struct header_list *trailers);
    /* Optional: content or the end of the stream has gone into the output queue. It may not send. */
    void (*on_sent)(struct http2_stream *stream);
    /* Exactly once for each stream, also from inside the functions below, but not from http2_free. A stream
     * that a GOAWAY excludes is closed by the peer with H2_REFUSED_STREAM. */
    void (*on_close)(struct http2_stream *stream, enum stream_closer closer, uint32_t error);
    /* Optional. */
    void (*on_ping_ack)(struct http2_connection *connection, struct bytes payload);
};

struct http2_settings {
    uint32_t max_streams, max_header_size, stream_window;
};

struct http2_connection {
    const struct http2_handler *handler;
    bool is_server;
    bool has_settings;   /* from the peer */
    bool peer_leaving;   /* it has sent GOAWAY */
    bool receiving;      /* within http2_receive */
    bool input_replayed; /* set by the owner: another process may have acted on the next input already */
    enum http2_fault fault;
    struct http2_settings ours, peers;
    int32_t send_window, receive_window;
    uint32_t full_receive_window;
    size_t unconsumed; /* the sum over all streams */

    uint32_t last_id;              /* the highest that has been opened */
    uint32_t accepted_id;          /* the server's GOAWAY has excluded the streams above it */
    uint64_t peer_closed;          /* bit n: the peer has ended or reset stream last_id - 2n */
    struct http2_stream **streams; /* the open ones, by ID */
    uint32_t stream_count, stream_capacity;
    struct list ready; /* streams with pending content and credit of their own */

    uint64_t now_ms;
    struct token_bucket resets, control_frames;
    uint32_t earned_frames; /* spent before control_frames */
    uint32_t unsent_frames; /* other than DATA, since the output queue was last empty */

    struct frame_reader reader;
    struct hpack_decoder decoder;
    struct hpack_encoder encoder;
    struct buffer output;
};

/* connection.c */

void http2_init(struct http2_connection *connection, const struct http2_handler *handler, bool is_server,
                struct http2_settings settings, uint32_t connection_window);
/* Queues our preface. */
void http2_start(struct http2_connection *connection);
/* Frees what a connection without open streams can do without. */
void http2_shrink(struct http2_connection *connection);
/* Forgets the streams that are still open. */
void http2_free(struct http2_connection *connection);
/* Accepts a stream that is closed, was never opened, or whose connection has been freed. */
void http2_stream_free(struct http2_stream *stream);

/* From now on nothing is received or queued but the GOAWAY of http2_say_fault. Only the first fault counts.
 */
void http2_fail(struct http2_connection *connection, enum http2_fault fault);
MUST_CHECK bool http2_say_fault(struct http2_connection *connection); /* false without memory */
/* For a GOAWAY: the highest stream on which anyone may have acted. During a replay that is not known. */
uint32_t http2_last_processed(const struct http2_connection *connection);
/* Completes "the peer ...", for a log. */
const char *http2_fault_text(enum http2_fault fault);

struct http2_stream *http2_find(const struct http2_connection *connection, uint32_t id);
/* For on_request. False without memory; then refuse it. */
MUST_CHECK bool http2_accept(struct http2_connection *connection, struct http2_stream *stream, uint32_t id,
                             bool ended, uint64_t content_len);
void http2_refuse(struct http2_connection *connection, uint32_t id, enum http2_error error);
/* For a client: whether the server allows another stream now. */
bool http2_may_open(const struct http2_connection *connection);
/* The owner then sends the head. False without memory. */
MUST_CHECK bool http2_open(struct http2_connection *connection, struct http2_stream *stream);
/* It drops the pending content. Accepts a stream that is not open. */
void http2_reset(struct http2_connection *connection, struct http2_stream *stream, uint32_t error);
/* The same, for an error of the peer's, which counts against its allowance of resets. */
void http2_reject(struct http2_connection *connection, struct http2_stream *stream, enum http2_error error);
/* For anything else by which a client makes work and frees a stream at once, and for the opposite. */
void http2_charge_reset(struct http2_connection *connection);
void http2_earn_reset(struct http2_connection *connection);

static inline void http2_expect_content(struct http2_stream *stream, uint64_t content_len) {
    stream->receiving = MESSAGE_BODY;
    stream->content_left = content_len;
}

/* receive.c and flow_control.c */

void http2_receive(struct http2_connection *connection, struct bytes in, uint64_t now_ms);
/* The owner has passed on so much of the stream's content, so the peer may send more. */
void http2_consume(struct http2_connection *connection, struct http2_stream *stream, size_t len);

/* send.c; those for a stream do nothing once it is closed */

enum head_kind { HEAD_INTERIM, HEAD_WITH_BODY, HEAD_WITHOUT_BODY };

void http2_send_head(struct http2_connection *connection, struct http2_stream *stream,
                     const struct header_list *head, enum head_kind kind);
/* Large views are written at once, as far as they can be, and only the rest is copied. With `last`, the
 * stream's trailers follow. Before its head, the owner may put content straight into `pending`. */
void http2_send_content(struct http2_connection *connection, struct http2_stream *stream,
                        const struct bytes *views, size_t count, bool last);
void http2_send_ping(struct http2_connection *connection, struct bytes payload);
void http2_send_goaway(struct http2_connection *connection, uint32_t last_id, enum http2_error error);
/* How much content the stream could send now, if the transport had room. */
size_t http2_credit(const struct http2_connection *connection, const struct http2_stream *stream);
/* Writes the output queue and pending content, until nothing is left or the transport has no room. */
void http2_flush(struct http2_connection *connection);

/* saved_state.c, for a server. The loaders fail on input that is not valid, and without memory. */

/* What is needed to read the input from here on. */
size_t http2_saved_input_max(const struct http2_connection *connection);
void http2_save_input(const struct http2_connection *connection, struct writer *out);
MUST_CHECK bool http2_load_input(struct http2_connection *connection, struct reader *in);
/* Everything else but the streams. The output queue must be empty. */
void http2_save(const struct http2_connection *connection, struct writer *out, uint64_t now_ms);
MUST_CHECK bool http2_load(struct http2_connection *connection, struct reader *in, uint64_t now_ms);
enum { HTTP2_SAVED_STREAM_MAX = 16 };
/* In the order of connection->streams. Pending content is not saved. */
void http2_save_stream(const struct http2_connection *connection, size_t index, struct writer *out);
MUST_CHECK bool http2_load_stream(struct http2_connection *connection, struct http2_stream *stream,
                                  struct reader *in);
/* For input between what http2_save_input and http2_save saw: it only brings the reader and the header table
 * up to date, and shows each header block of a stream that is open. */
void http2_skim(struct http2_connection *connection, struct bytes in,
                void (*on_block)(struct http2_stream *stream, struct header_list *block));
