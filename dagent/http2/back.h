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
    bool has_answered; /* a response has come */
    bool retiring;     /* it takes no more streams */
};

struct back_stream {
    struct exchange *exchange;          /* NULL once it is stopped */
    struct back_connection *connection; /* NULL once the stream is closed */
    struct scheduler *scheduler;
    struct list node;
    struct block request; /* kept until the server answers */
    struct outbox outbox;
    struct block head, trailers;
    struct buffer content;
    uint64_t content_left; /* of a stated length */
    struct deferred serve;
    struct timer linger_timer;
    struct address_text server;
    size_t head_limit;
    enum outcome fault; /* why it closed before the response was complete */
    unsigned attempts;
    bool sent, request_sent; /* the head, and the end, have left */
    bool refused;            /* the server refused it, or had closed a connection that served before */
    bool heard, has_head, complete, congested;
};

/* Has the connection flush and tidy up at the end of the turn. */
static inline void back_schedule_flush(struct back_connection *connection) {
    deferred_schedule(connection->scheduler, &connection->flush);
}

static inline void back_stream_schedule(struct back_stream *stream) {
    deferred_schedule(stream->scheduler, &stream->serve);
}

/* The server speaks HTTP/2, and it is this stream's client that it waits for. */
static inline bool back_stream_excuses_server(const struct back_stream *stream) {
    return stream->connection->has_settings && stream->exchange && exchange_awaits_client(stream->exchange);
}

/* Puts the stream on a connection to the server whose turn it is. False without memory. */
MUST_CHECK bool back_connection_carry(struct back_stream *stream);
/* Resets the stream; it closes later. */
void back_connection_cancel(struct back_stream *stream);

/* A block has arrived in `head`. False if it is malformed. */
MUST_CHECK bool back_stream_take_head(struct back_stream *stream);
/* Accepts only a stream that is closed and stopped. */
void back_stream_free(struct back_stream *stream);
