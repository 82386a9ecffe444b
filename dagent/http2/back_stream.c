/* The back end for HTTP/2 servers: one exchange's stream on a shared connection. */
#include <stdlib.h>

#include "dagent/http2/back.h"

enum {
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

void back_stream_fail(struct back_stream *stream, struct failure failure) {
    if (!stream->exchange || stream->failed)
        return;
    stream->failed = true;
    failure.sent = stream->sent;
    failure.heard = stream->heard;
    failure.reused = stream->connection && stream->connection->has_answered;
    if (failure.refusal == PARSE_NO_MEMORY)
        failure.fault = FAULT_NO_MEMORY;
    exchange_attempt_failed(stream->exchange, stream->connection ? stream->connection->upstream : NULL,
                            &failure);
}

void back_stream_take_head(struct back_stream *stream) {
    LOCAL_FIELDS(fields);
    struct response head = { .fields = &fields };
    enum parse_result result = block_read_response(&stream->head, stream->is_head, &head);
    if (result != PARSE_OK) {
        back_stream_fail(stream, (struct failure){ .fault = FAULT_MALFORMED, .refusal = result });
    } else if (head.status < 200) {
        exchange_interim(stream->exchange, &head);
        block_free(&stream->head);
    } else {
        stream->has_head = true;
        stream->content_left = head.framing == FRAMING_NONE ? 0 : head.length;
        stream->failed = !exchange_answered(stream->exchange, stream->connection->upstream, head.status);
    }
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
    size_t room = exchange_room(exchange);
    struct bytes content = bytes_first(buffer_bytes(&stream->content), room);
    bool last = stream->complete && content.len == buffer_len(&stream->content);
    bool first = !stream->head_delivered;
    if (room == 0 || (!last && (content.len == stream->content_left || (!first && content.len == 0))))
        return;
    LOCAL_FIELDS(fields);
    LOCAL_FIELDS(trailers);
    struct response head = { .fields = &fields };
    struct body body;
    body_clear(&body, last);
    body_add(&body, content);
    enum parse_result result = first ? block_read_response(&stream->head, stream->is_head, &head) : PARSE_OK;
    if (result == PARSE_OK && last)
        result = block_read_trailers(&stream->trailers, &trailers);
    if (result != PARSE_OK) {
        back_stream_fail(stream, (struct failure){ .fault = FAULT_MALFORMED, .refusal = result });
        return;
    }
    stream->head_delivered = true;
    stream->delivered = last;
    if (last) {
        body.trailers = trailers.count > 0 ? &trailers : NULL;
        if (!stream->connection)
            exchange_server_closing(exchange);
        exchange_deliver(exchange, first ? &head : NULL, &body);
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

static bool stream_congested(const void *attempt) {
    const struct back_stream *stream = attempt;
    return stream->congested;
}

static void on_serve(struct deferred *deferred) {
    struct back_stream *stream = CONTAINER_OF(deferred, struct back_stream, serve);
    struct exchange *exchange = stream->exchange;
    if (!exchange) {
        if (!stream->connection)
            back_stream_free(stream);
    } else if (stream->failed) {
        return;
    } else if (stream->delivered && !stream->connection) {
        exchange_server_done(exchange);
    } else if (stream->congested && outbox_len(&stream->outbox) < OUTBOX_FULL) {
        stream->congested = false;
        back_stream_schedule(stream); /* for whatever else there is to do */
        exchange_drained(exchange);
    } else if (stream->has_head && !stream->delivered) {
        stream_deliver(stream);
    }
}

static void on_linger_timeout(struct timer *timer) {
    struct back_stream *stream = CONTAINER_OF(timer, struct back_stream, linger_timer);
    if (stream->connection)
        back_connection_cancel(stream);
}

static bool stream_send(void *attempt, const struct body *body) {
    struct back_stream *stream = attempt;
    struct back_connection *connection = stream->connection;
    if (!framer_queue(connection ? &connection->framer : NULL, &stream->outbox, body))
        return false;
    stream->congested = stream->congested || outbox_len(&stream->outbox) >= OUTBOX_FULL;
    if (connection)
        back_schedule_flush(connection);
    return true;
}

static void *stream_start(struct exchange *exchange, const struct attempt_options *options,
                          const struct request *request, const struct body *body) {
    struct back_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct back_stream){ .exchange = exchange,
                                    .scheduler = options->worker_context->scheduler,
                                    .serve.run = on_serve,
                                    .linger_timer.fire = on_linger_timeout,
                                    .head_limit = options->head_limit,
                                    .is_head = method_is_head(request->method) };
    LOCAL_PAIRS(pairs);
    pairs_of_request(&pairs, request, options->upstream.backend->tls);
    if (block_add_pairs(&stream->request, &pairs) && stream_send(stream, body) &&
        back_connection_carry(stream, options)) {
        block_free(&stream->request);
        return stream;
    }
    back_stream_free(stream);
    return NULL;
}

static void stream_resume(void *attempt) {
    back_stream_schedule(attempt);
}

/* The connection itself may be dead without a sign, so it gets no further request. */
static void stream_time_out(void *attempt) {
    struct back_stream *stream = attempt;
    if (stream->connection)
        stream->connection->retiring = true;
    back_stream_fail(stream, (struct failure){ .fault = FAULT_TIMEOUT });
}

static void stream_stop(void *attempt, bool deliver) {
    struct back_stream *stream = attempt;
    stream->exchange = NULL;
    if (!stream->connection)
        back_stream_schedule(stream); /* which frees it */
    else if (deliver && !(stream->has_head && stream->request_sent))
        timer_set(stream->scheduler, &stream->linger_timer, LINGER_MS);
    else
        back_connection_cancel(stream);
}

const struct back http2_back = { .refuses_unprocessed = true,
                                 .start = stream_start,
                                 .send = stream_send,
                                 .congested = stream_congested,
                                 .resume = stream_resume,
                                 .time_out = stream_time_out,
                                 .stop = stream_stop };
