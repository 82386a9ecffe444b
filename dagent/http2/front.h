/* Between the two halves of the HTTP/2 front end: a client's connection, and its streams. */
#pragma once

#include "dagent/http2/goaway.h"
#include "dagent/http2/token_bucket.h"
#include "dagent/proxy/exchange.h"

struct front_connection {
    struct framer framer;
    struct client_stream *client;
    struct scheduler *scheduler;
    struct list streams, closed_streams; /* the latter wait for the end of the turn */
    struct block block;                  /* that is arriving */
    int32_t block_stream_id;             /* 0 between blocks */
    uint32_t continuations, stream_count;
    uint32_t max_header_size, max_streams, header_timeout, idle_timeout;
    size_t withheld;        /* bytes of all streams that their backends have not taken */
    size_t connection_debt; /* bytes received, for which the connection has had no new credit */
    struct token_bucket resets, frames;
    struct deferred flush;
    struct timer header_timer, idle_timer, last_responses_timer;
    struct goaway goaway;
    uint32_t error_code; /* for the GOAWAY, once the framer has failed */
    bool input_ended, closed;
};

struct front_stream;

/* Has the connection flush and tidy up at the end of the turn. */
static inline void front_schedule_flush(struct front_connection *connection) {
    deferred_schedule(connection->scheduler, &connection->flush);
}

/* The connection's block is a request's head. False without memory. */
MUST_CHECK bool front_stream_open(struct front_connection *connection, int32_t stream_id, bool ended);
void front_stream_receive(struct front_stream *stream, struct bytes content);
/* `trailers` is NULL if there are none. False if they are refused. */
bool front_stream_end_request(struct front_stream *stream, const struct block *trailers);
void front_stream_on_taken(struct outbox *outbox);
void front_stream_on_response_sent(struct front_stream *stream);
void front_stream_on_close(struct front_stream *stream);

/* The client sends no more: fails each request that is incomplete. */
void front_streams_cut_short(struct front_connection *connection);
/* Frees the streams of one of the connection's lists. */
void front_streams_free(struct list *streams, enum outcome if_unfinished);
