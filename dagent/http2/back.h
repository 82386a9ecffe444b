/* Between the two halves of the HTTP/2 back end: a connection to a server, and the streams that share it. */
#pragma once

#include "dagent/http2/framer.h"
#include "dagent/proxy/back.h"

struct back_connection {
    struct framer framer;
    struct upstream *upstream;
    struct scheduler *scheduler;
    struct list streams;
    uint32_t stream_count, pool_timeout;
    struct deferred flush;
    struct timer idle_timer;
    bool connected, has_settings;
    bool has_answered;   /* a response has come */
    int32_t last_stream; /* of the server's GOAWAY */
    bool retiring;       /* it takes no more streams */
};

struct back_stream {
    struct exchange *exchange;          /* NULL once it is stopped */
    struct back_connection *connection; /* NULL once the stream is closed */
    struct scheduler *scheduler;
    struct list node;
    struct block request; /* until it is submitted */
    struct outbox outbox;
    struct block head, trailers;
    struct buffer content;
    uint64_t content_left; /* of a stated length */
    struct deferred serve;
    struct timer linger_timer;
    size_t head_limit;
    bool is_head, failed;
    bool sent, request_sent; /* the head, and the end, have left */
    bool heard, has_head, head_delivered, complete, delivered, congested;
};

/* Has the connection flush and tidy up at the end of the turn. */
static inline void back_schedule_flush(struct back_connection *connection) {
    deferred_schedule(connection->scheduler, &connection->flush);
}

static inline void back_stream_schedule(struct back_stream *stream) {
    deferred_schedule(stream->scheduler, &stream->serve);
}

/* Puts the stream on a connection to the server whose turn it is. False without memory. */
MUST_CHECK bool back_connection_carry(struct back_stream *stream, const struct attempt_options *options);
/* Resets the stream; it closes later. */
void back_connection_cancel(struct back_stream *stream);

void back_stream_fail(struct back_stream *stream, struct failure failure);
/* A block has arrived in `head`. */
void back_stream_take_head(struct back_stream *stream);
/* Accepts only a stream that is closed and stopped. */
void back_stream_free(struct back_stream *stream);
