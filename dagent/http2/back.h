/* Between the two halves of the HTTP/2 back end: a connection to a server, and the streams that share it. */
#pragma once

#include "dagent/http2/connection.h"
#include "dagent/proxy/back.h"

struct back_connection {
    struct http2_connection http2;
    struct upstream *upstream;
    struct scheduler *scheduler;
    struct list waiting, opened; /* its streams, before and after their heads are sent */
    struct list arrived;         /* those for which the current read has brought something */
    uint32_t stream_count, pool_timeout;
    struct token_bucket resets; /* that we send */
    struct deferred flush;
    struct timer idle_timer, waiting_timer;
    bool connected;
    bool has_answered; /* a response has come */
    bool retiring;     /* it takes no more streams */
    bool exclusive;    /* it takes no more until it is idle */
};

enum response_state {
    RESPONSE_AWAITED,
    RESPONSE_BEGUN,
    RESPONSE_COMPLETE, /* all of it has arrived */
    RESPONSE_DELIVERED,
    RESPONSE_FAILED,
};

struct back_stream {
    struct http2_stream http2;
    struct exchange *exchange;          /* NULL once it is stopped */
    struct back_connection *connection; /* NULL once the stream is closed */
    struct scheduler *scheduler;
    struct list node, arrived_node;
    struct deferred serve;
    struct timer linger_timer;
    unsigned lingers;
    bool request_queued; /* all of it, when the linger_timer was last set */

    struct header_list request; /* until the stream is opened */
    bool request_ended, is_head, congested;

    enum response_state response;
    bool heard, head_delivered;
    size_t head_limit;
    struct header_list head_text, trailer_text; /* each until it is delivered */
    struct response head;
    struct fields fields, trailers;
    struct buffer content; /* for which the client had no room */
    struct body fresh;     /* follows that: views of the current read */
};

static inline struct back_stream *back_stream_of(struct http2_stream *http2) {
    return CONTAINER_OF(http2, struct back_stream, http2);
}

/* Has the connection write and tidy up at the end of the turn. */
static inline void back_schedule_flush(struct back_connection *connection) {
    deferred_schedule(connection->scheduler, &connection->flush);
}

static inline void back_stream_schedule(struct back_stream *stream) {
    deferred_schedule(stream->scheduler, &stream->serve);
}

static inline bool back_stream_is_listening(const struct back_stream *stream) {
    return stream->exchange && stream->response < RESPONSE_COMPLETE;
}

/* back_connection.c */

/* Puts the stream on a connection to the server whose turn it is; with `exclusive`, on one that it has to
 * itself. False without memory. */
MUST_CHECK bool back_connection_add(struct back_stream *stream, const struct attempt_options *options,
                                    bool exclusive);
/* Keeps further streams off the connection until it is idle. */
void back_connection_reserve(struct back_connection *connection);
/* Takes the stream off its connection, with a reset if it is open. */
void back_connection_remove(struct back_stream *stream);

/* back_stream.c */

/* Callbacks of the http2_handler. */
void back_stream_on_sent(struct http2_stream *http2);
void back_stream_on_close(struct http2_stream *http2, enum stream_closer closer, uint32_t error);

/* Opens the stream, and sends what there is of its request. */
void back_stream_open(struct back_stream *stream);
/* Takes the stream off its connection, and reports the failure unless the response is complete. */
void back_stream_fail(struct back_stream *stream, struct failure failure);
void back_stream_free(struct back_stream *stream);

static inline void back_stream_refuse(struct back_stream *stream, enum parse_result refusal) {
    enum fault fault = refusal == PARSE_NO_MEMORY ? FAULT_NO_MEMORY : FAULT_MALFORMED;
    back_stream_fail(stream, (struct failure){ .fault = fault, .refusal = refusal });
}

/* back_response.c */

/* Callbacks of the http2_handler. */
void back_stream_on_response(struct http2_stream *http2, struct header_list *list, bool ended);
void back_stream_on_content(struct http2_stream *http2, struct bytes content, bool ended);
void back_stream_on_trailers(struct http2_stream *http2, struct header_list *list);

/* Passes on what has arrived, and keeps a copy of what the client has no room for. It may free the stream. */
void back_stream_deliver(struct back_stream *stream);
