/* The response of an HTTP/2 server, on its way to the exchange. */
#include "dagent/http2/back.h"
#include "dagent/http2/translate.h"

static void note_arrival(struct back_stream *stream) {
    if (stream->connection && !list_linked(&stream->arrived_node))
        list_append(&stream->connection->arrived, &stream->arrived_node);
}

void back_stream_on_response(struct http2_stream *http2, struct header_list *list, bool ended UNUSED) {
    struct back_stream *stream = back_stream_of(http2);
    struct back_connection *connection = stream->connection;
    if (!back_stream_is_listening(
            stream)) { /* the server has answered, so only the rest of the request is worth waiting for */
        http2_expect_content(http2, CONTENT_UNLIMITED);
        return;
    }
    stream->heard = true;
    stream->head.fields = &stream->fields;
    enum parse_result result = list->size > stream->head_limit
                                   ? PARSE_HEAD_TOO_LARGE
                                   : response_from_headers(list, stream->is_head, &stream->head);
    if (result != PARSE_OK) {
        back_stream_refuse(stream, result);
    } else if (stream->head.status < 200) {
        exchange_interim(stream->exchange, &stream->head);
        fields_free(&stream->fields);
    } else {
        enum body_framing framing = stream->head.framing;
        http2_expect_content(http2, framing == FRAMING_NONE     ? 0
                                    : framing == FRAMING_LENGTH ? stream->head.length
                                                                : CONTENT_UNLIMITED);
        header_list_move(&stream->head_text, list);
        connection->has_answered = true;
        bool accepted = exchange_answered(stream->exchange, connection->upstream, stream->head.status);
        stream->response = accepted ? RESPONSE_BEGUN : RESPONSE_FAILED;
        note_arrival(stream);
    }
}

/* Copies the fresh content from byte `from` on, and leaves the views of what comes before. */
static bool keep_fresh(struct back_stream *stream, size_t from) {
    struct body all = stream->fresh;
    body_clear(&stream->fresh, false);
    for (size_t i = 0; i < all.count; i++) {
        struct bytes passed = bytes_first(all.views[i], from - stream->fresh.len);
        body_add(&stream->fresh, passed);
        if (!buffer_append(&stream->content, bytes_after(all.views[i], passed.len)))
            return false;
    }
    return true;
}

void back_stream_on_content(struct http2_stream *http2, struct bytes content, bool ended) {
    struct back_stream *stream = back_stream_of(http2);
    if (!back_stream_is_listening(stream))
        return;
    if (stream->fresh.count == BODY_VIEWS_MAX && !keep_fresh(stream, 0)) {
        back_stream_refuse(stream, PARSE_NO_MEMORY);
        return;
    }
    body_add(&stream->fresh, content);
    if (ended)
        stream->response = RESPONSE_COMPLETE;
    note_arrival(stream);
}

void back_stream_on_trailers(struct http2_stream *http2, struct header_list *list) {
    struct back_stream *stream = back_stream_of(http2);
    if (!back_stream_is_listening(stream))
        return;
    enum parse_result result = list->size > stream->head_limit
                                   ? PARSE_HEAD_TOO_LARGE
                                   : trailers_from_headers(list, &stream->trailers);
    if (result != PARSE_OK) {
        back_stream_refuse(stream, result);
        return;
    }
    header_list_move(&stream->trailer_text, list);
    stream->response = RESPONSE_COMPLETE;
    note_arrival(stream);
}

/* Takes up to `room` bytes of the content, oldest first. False without memory. */
static bool take_content(struct back_stream *stream, size_t room, struct body *body) {
    bool from_fresh = buffer_len(&stream->content) == 0;
    if (!keep_fresh(stream, from_fresh ? room : 0))
        return false;
    *body = stream->fresh;
    body_clear(&stream->fresh, false);
    if (!from_fresh) {
        body_add(body, bytes_first(buffer_bytes(&stream->content), room));
        buffer_consume(&stream->content, body->len); /* the bytes stay in place until on_serve trims it */
    }
    return true;
}

/* The head, the content and the end go together where they can: gRPC tells an error by a head that ends the
 * stream, and an HTTP/1.1 client is at rest with the last byte of a stated length. */
void back_stream_deliver(struct back_stream *stream) {
    bool complete = stream->response == RESPONSE_COMPLETE;
    if (!stream->exchange || (!complete && stream->response != RESPONSE_BEGUN))
        return;
    size_t room = !complete && stream->http2.content_left == 0 ? 0 : exchange_room(stream->exchange);
    struct body body;
    if (!take_content(stream, room, &body)) {
        stream->response = RESPONSE_FAILED;
        exchange_attempt_failed(stream->exchange, NULL,
                                &(struct failure){ .fault = FAULT_NO_MEMORY, .sent = true, .heard = true });
        return;
    }
    body.last = complete && buffer_len(&stream->content) == 0;
    body.trailers = body.last && stream->trailers.count > 0 ? &stream->trailers : NULL;
    bool first = !stream->head_delivered;
    if (room == 0 || (!first && body.len == 0 && !body.last))
        return;
    stream->head_delivered = true;
    if (stream->connection) {
        http2_consume(&stream->connection->http2, &stream->http2, body.len);
        back_schedule_flush(stream->connection);
    }
    if (body.last)
        stream->response = RESPONSE_DELIVERED;
    if (body.last && !stream->connection && stream->http2.sending != MESSAGE_ENDED)
        exchange_server_closing(stream->exchange);
    back_stream_schedule(stream); /* to tidy up, and for whatever is left */
    exchange_deliver(stream->exchange, first ? &stream->head : NULL, &body);
}
