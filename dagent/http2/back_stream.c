/* The back end for HTTP/2 servers: one exchange's stream on a shared connection. */
#include <stdlib.h>

#include "dagent/http1/serializer.h"
#include "dagent/http2/back.h"

enum {
    ATTEMPTS_MAX = 3,
    LINGER_MS = 5000, /* a reset right behind a request would cancel it before the server has acted */
};

void back_stream_free(struct back_stream *stream) {
    deferred_cancel(&stream->serve);
    timer_cancel(&stream->linger_timer);
    block_free(&stream->request);
    block_free(&stream->head);
    block_free(&stream->trailers);
    buffer_free(&stream->content);
    outbox_free(&stream->outbox);
    free(stream);
}

static bool stream_read_head(const struct back_stream *stream, struct response *head) {
    if (block_read_response(&stream->head, stream->exchange->is_head, head) != PARSE_OK)
        return false;
    head->reason = bytes_of_text(status_reason(head->status));
    return true;
}

bool back_stream_take_head(struct back_stream *stream) {
    struct fields fields;
    struct response head = { .fields = &fields };
    block_free(&stream->request);
    if (stream->head.overflowed)
        outcome_count(OUTCOME_HEAD_TOO_LARGE);
    if (!stream_read_head(stream, &head))
        return false;
    if (head.status < 200) {
        exchange_interim(stream->exchange, &head);
        block_free(&stream->head);
        return true;
    }
    stream->has_head = true;
    stream->content_left = head.framing == FRAMING_NONE ? 0 : head.length;
    return true;
}

/* Even a refused request is never sent twice unless it is safe. */
static bool stream_may_repeat(const struct back_stream *stream) {
    const struct exchange *exchange = stream->exchange;
    bool harmless = !stream->sent || (exchange->is_safe && exchange->bytes_in == 0);
    return stream->refused && !stream->heard && harmless && stream->attempts < ATTEMPTS_MAX;
}

static void stream_face_fault(struct back_stream *stream) {
    struct exchange *exchange = stream->exchange;
    if (!stream_may_repeat(stream)) {
        exchange_report_failure(exchange, stream->server.text, stream->fault);
        return;
    }
    exchange_repeating(exchange);
    stream->attempts++;
    stream->fault = OUTCOME_OK;
    stream->sent = stream->request_sent = stream->refused = false;
    if (!back_connection_carry(stream))
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
}

static void stream_give_credit(struct back_stream *stream, size_t len) {
    struct back_connection *connection = stream->connection;
    if (!connection || len == 0)
        return;
    framer_check(&connection->framer,
                 nghttp2_session_consume_stream(connection->framer.session, stream->outbox.stream_id, len));
    back_schedule_flush(connection);
}

/* The head, the content and the end go together where they can: gRPC tells an error by a head that ends the
 * stream, and an HTTP/1.1 client is at rest with the last byte of a stated length. */
static void stream_deliver(struct back_stream *stream) {
    struct exchange *exchange = stream->exchange;
    size_t room = exchange->front->room(exchange);
    struct bytes content = bytes_first(buffer_bytes(&stream->content), room);
    bool last = stream->complete && content.len == buffer_len(&stream->content);
    bool first = exchange->status == 0;
    if (room == 0 || (!last && (content.len == stream->content_left || (!first && content.len == 0))))
        return;
    struct fields fields, trailers;
    struct response head = { .fields = &fields };
    struct body body;
    body_clear(&body, last);
    body_add(&body, content);
    if ((first && !stream_read_head(stream, &head)) ||
        (last && block_read_trailers(&stream->trailers, &trailers) != PARSE_OK)) {
        exchange_report_failure(exchange, stream->server.text, OUTCOME_BAD_RESPONSE);
        return;
    }
    if (last) {
        body.trailers = trailers.count > 0 ? &trailers : NULL;
        exchange->request_unwanted = exchange->request_unwanted || !stream->connection;
        exchange_deliver(exchange, first ? &head : NULL, &body); /* it may free the stream */
        return;
    }
    exchange_deliver(exchange, first ? &head : NULL, &body);
    block_free(&stream->head);
    buffer_consume(&stream->content, content.len);
    buffer_trim(&stream->content);
    stream->content_left -= content.len;
    stream_give_credit(stream, content.len);
    if (buffer_len(&stream->content) > 0)
        back_stream_schedule(stream);
}

static bool stream_congested(const struct exchange *exchange) {
    const struct back_stream *stream = exchange->back_state;
    return stream->congested;
}

static void on_serve(struct deferred *deferred) {
    struct back_stream *stream = CONTAINER_OF(deferred, struct back_stream, serve);
    struct exchange *exchange = stream->exchange;
    if (!exchange) {
        if (!stream->connection)
            back_stream_free(stream);
    } else if (stream->fault != OUTCOME_OK) {
        stream_face_fault(stream);
    } else if (exchange->response_done && !stream->connection) {
        exchange_leave(exchange);
    } else if (stream->congested && outbox_len(&stream->outbox) < OUTBOX_FULL) {
        stream->congested = false;
        back_stream_schedule(stream); /* for whatever else there is to do */
        exchange_drained(exchange);
    } else if (stream->has_head && !exchange->response_done) {
        stream_deliver(stream);
    }
}

static void on_linger_timeout(struct timer *timer) {
    struct back_stream *stream = CONTAINER_OF(timer, struct back_stream, linger_timer);
    if (stream->connection)
        back_connection_cancel(stream);
}

static bool stream_send(struct exchange *exchange, const struct body *body) {
    struct back_stream *stream = exchange->back_state;
    struct back_connection *connection = stream->connection;
    if (!framer_queue(connection ? &connection->framer : NULL, &stream->outbox, body))
        return false;
    stream->congested = stream->congested || outbox_len(&stream->outbox) >= OUTBOX_FULL;
    if (connection)
        back_schedule_flush(connection);
    return true;
}

static bool stream_start(struct exchange *exchange, const struct request *request, const struct body *body) {
    struct back_stream *stream = exchange->back_state = malloc(sizeof *stream);
    if (!stream)
        return false;
    *stream = (struct back_stream){ .exchange = exchange,
                                    .scheduler = exchange->worker_context->scheduler,
                                    .serve.run = on_serve,
                                    .linger_timer.fire = on_linger_timeout,
                                    .head_limit = exchange->listener->max_header_size,
                                    .attempts = 1 };
    struct pairs pairs;
    pairs_of_request(&pairs, request, exchange->backend->tls);
    if (block_add_pairs(&stream->request, &pairs) && stream_send(exchange, body) &&
        back_connection_carry(stream))
        return true;
    back_stream_free(stream);
    return false;
}

static void stream_resume(struct exchange *exchange) {
    back_stream_schedule(exchange->back_state);
}

/* The connection itself may be dead without a sign, so it gets no further request. */
static void stream_time_out(struct exchange *exchange) {
    struct back_stream *stream = exchange->back_state;
    struct back_connection *connection = stream->connection;
    if (stream->has_head) /* it is the client that has no room for it */
        return;
    if (connection && !back_stream_excuses_server(stream)) {
        connection->retiring = true;
        upstream_report(connection->upstream, false);
    }
    exchange_report_failure(exchange,
                            connection ? upstream_server(connection->upstream) : stream->server.text,
                            OUTCOME_RESPONSE_TIMEOUT);
}

static void stream_stop(struct exchange *exchange, bool deliver) {
    struct back_stream *stream = exchange->back_state;
    stream->exchange = NULL;
    if (!stream->connection)
        back_stream_free(stream);
    else if (deliver && !(stream->has_head && stream->request_sent))
        timer_set(stream->scheduler, &stream->linger_timer, LINGER_MS);
    else
        back_connection_cancel(stream);
}

const struct back http2_back = { .start = stream_start,
                                 .send = stream_send,
                                 .congested = stream_congested,
                                 .resume = stream_resume,
                                 .time_out = stream_time_out,
                                 .stop = stream_stop };
