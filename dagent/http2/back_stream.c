/* The back end for HTTP/2 servers: one attempt's stream on a shared connection. */
#include <stdlib.h>

#include "dagent/http2/back.h"
#include "dagent/http2/translate.h"
#include "dagent/proxy/syntax.h"

enum {
    /* A reset right after a request would cancel it before the server has acted. So when its client has left,
     * a complete request gets this long, and more while it is still being sent. */
    LINGER_MS = 1000,
    LINGERS_MAX = 30,
    /* Servers answer a head that is too large for them by ending the connection: nginx at 8 KiB in one field.
     * A head above these sizes therefore shares its connection with nobody. */
    SHARED_FIELD_MAX = 4 * 1024,
    SHARED_HEAD_MAX = 8 * 1024,
};

static void drop_head(struct back_stream *stream) {
    fields_free(&stream->fields);
    header_list_free(&stream->head_text);
}

void back_stream_free(struct back_stream *stream) {
    list_remove(&stream->arrived_node);
    deferred_cancel(&stream->serve);
    timer_cancel(&stream->linger_timer);
    http2_stream_free(&stream->http2);
    header_list_free(&stream->request);
    drop_head(stream);
    fields_free(&stream->trailers);
    header_list_free(&stream->trailer_text);
    buffer_free(&stream->content);
    free(stream);
}

void back_stream_fail(struct back_stream *stream, struct failure failure) {
    const struct back_connection *connection = stream->connection;
    const struct http2_connection *http2 = &connection->http2;
    if (back_stream_is_listening(stream)) {
        stream->response = RESPONSE_FAILED;
        failure.sent = stream->http2.id != 0;
        failure.heard = stream->heard;
        /* If the request is one that servers answer by closing, that says nothing against this server. */
        failure.reused = failure.reused || connection->has_answered ||
                         (http2->peer_leaving && http2->accepted_id > 0) ||
                         (connection->exclusive && http2->has_settings);
        exchange_attempt_failed(stream->exchange, connection->upstream, &failure);
    }
    back_connection_remove(stream);
    back_stream_schedule(stream);
}

void back_stream_on_close(struct http2_stream *http2, enum stream_closer closer, uint32_t error) {
    struct back_stream *stream = back_stream_of(http2);
    if (!stream->connection) /* back_connection_remove is resetting it */
        return;
    struct failure failure = { .fault = FAULT_RESET, .code = error };
    if (closer == CLOSED_BY_US)
        failure = (struct failure){ .fault = FAULT_MALFORMED };
    else if (error == H2_REFUSED_STREAM)
        failure.fault = http2->id > stream->connection->http2.accepted_id ? FAULT_GOING_AWAY : FAULT_REFUSED;
    back_stream_fail(stream, failure);
}

static void on_serve(struct deferred *deferred) {
    struct back_stream *stream = CONTAINER_OF(deferred, struct back_stream, serve);
    buffer_trim(&stream->content);
    if (stream->head_delivered)
        drop_head(stream);
    if (!stream->exchange) {
        if (!stream->connection)
            back_stream_free(stream);
    } else if (stream->response == RESPONSE_DELIVERED && !stream->connection) {
        exchange_server_done(stream->exchange);
    } else if (stream->congested && stream->response != RESPONSE_FAILED &&
               buffer_len(&stream->http2.pending) < HTTP2_PENDING_FULL) {
        stream->congested = false;
        back_stream_schedule(stream); /* for whatever else there is to do */
        exchange_drained(stream->exchange);
    } else {
        back_stream_deliver(stream);
    }
}

void back_stream_on_sent(struct http2_stream *http2) {
    struct back_stream *stream = back_stream_of(http2);
    if (stream->congested)
        back_stream_schedule(stream);
}

void back_stream_open(struct back_stream *stream) {
    struct http2_connection *http2 = &stream->connection->http2;
    if (!http2_open(http2, &stream->http2)) {
        back_stream_refuse(stream, PARSE_NO_MEMORY);
        return;
    }
    bool bodiless = stream->request_ended && buffer_len(&stream->http2.pending) == 0 &&
                    header_list_empty(&stream->http2.trailers);
    http2_send_head(http2, &stream->http2, &stream->request, bodiless ? HEAD_WITHOUT_BODY : HEAD_WITH_BODY);
    header_list_free(&stream->request);
    http2_send_content(http2, &stream->http2, NULL, 0, stream->request_ended);
}

/* nginx ends the connection if a request has trailers. So they are sent only where that would harm no other
 * client, and dropped otherwise, as RFC 9110, 6.5.1, allows. */
static bool keep_trailers(struct back_stream *stream, const struct fields *trailers) {
    if (stream->connection->stream_count > 1)
        return true;
    back_connection_reserve(stream->connection);
    return trailers_to_headers(trailers, &stream->http2.trailers);
}

static bool send_body(void *attempt, const struct body *body) {
    struct back_stream *stream = attempt;
    struct back_connection *connection = stream->connection;
    if (!connection)
        return true;
    if (body->trailers && !keep_trailers(stream, body->trailers))
        return false;
    for (size_t i = 0; !stream->http2.open && i < body->count; i++)
        if (!buffer_append(&stream->http2.pending, body->views[i]))
            return false;
    stream->request_ended = body->last;
    http2_send_content(&connection->http2, &stream->http2, body->views, body->count, body->last);
    stream->congested = stream->congested || buffer_len(&stream->http2.pending) >= HTTP2_PENDING_FULL;
    back_schedule_flush(connection);
    return true;
}

static void on_linger_timeout(struct timer *timer) {
    struct back_stream *stream = CONTAINER_OF(timer, struct back_stream, linger_timer);
    if (stream->request_queued || ++stream->lingers == LINGERS_MAX) {
        if (stream->connection)
            back_connection_remove(stream);
        back_stream_free(stream);
        return;
    }
    stream->request_queued = stream->http2.sending == MESSAGE_ENDED;
    timer_set(stream->scheduler, timer, LINGER_MS);
}

static void stop(void *attempt, bool deliver) {
    struct back_stream *stream = attempt;
    stream->exchange = NULL;
    stream->request_queued = stream->http2.sending == MESSAGE_ENDED;
    if (stream->connection && deliver && !(stream->heard && stream->request_queued)) {
        timer_set(stream->scheduler, &stream->linger_timer, LINGER_MS);
        return;
    }
    if (stream->connection)
        back_connection_remove(stream);
    back_stream_free(stream);
}

/* RFC 9110, 5.5, lets such bytes be kept, but some servers end the whole connection for one. */
static bool has_control_byte(const struct fields *fields) {
    for (size_t i = 0; i < fields->count; i++)
        if (text_has_control(fields->items[i].value))
            return true;
    return false;
}

static void *start(struct exchange *exchange, const struct attempt_options *options,
                   const struct request *request, const struct body *body) {
    struct back_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct back_stream){ .exchange = exchange,
                                    .scheduler = options->worker_context->scheduler,
                                    .serve.run = on_serve,
                                    .linger_timer.fire = on_linger_timeout,
                                    .is_head = method_is_head(request->method),
                                    .head_limit = options->head_limit };
    bool made = request_to_headers(request, options->upstream.backend->tls, &stream->request);
    bool exclusive = stream->request.largest > SHARED_FIELD_MAX || stream->request.size > SHARED_HEAD_MAX ||
                     body->trailers || has_control_byte(request->fields) ||
                     (!body->last && fields_find(request->fields, BYTES_LITERAL("trailer")).len > 0);
    if (made && back_connection_add(stream, options, exclusive) && send_body(stream, body))
        return stream;
    stop(stream, false);
    return NULL;
}

static bool congested(const void *attempt) {
    const struct back_stream *stream = attempt;
    return stream->congested;
}

static void resume(void *attempt) {
    back_stream_schedule(attempt);
}

/* The connection itself may be dead without a sign, so it gets no further request. */
static void time_out(void *attempt) {
    struct back_stream *stream = attempt;
    if (stream->response != RESPONSE_AWAITED) /* it is the client that has no room for the head */
        return;
    stream->connection->retiring = true;
    back_stream_fail(stream, (struct failure){ .fault = FAULT_TIMEOUT });
}

const struct back http2_back = { .refuses_unprocessed = true,
                                 .start = start,
                                 .send = send_body,
                                 .congested = congested,
                                 .resume = resume,
                                 .time_out = time_out,
                                 .stop = stop };
