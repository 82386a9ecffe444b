/* One request of an HTTP/2 client: passes it to an exchange, and the response back. */
#include <stdlib.h>

#include "common/base/metrics.h"
#include "dagent/http2/front.h"
#include "dagent/http2/translate.h"

enum {
    OUTPUT_FULL = 64 * 1024, /* heads need no credit, so backends pause while this much is queued */
    /* For so long after a complete response, the rest of the request is discarded before the stream is reset.
     * curl 7.88 loses a response that comes together with that reset. */
    DISCARD_MS = 2000,
    HEADS_COST_MIN = 8 * 1024 * 1024,
};

DEFINE_LIMIT_COUNTER(heads_too_costly, "http2_open_heads")

static bool is_discarding(const struct front_stream *stream) {
    return !stream->exchange && stream->http2.sending == MESSAGE_ENDED;
}

static void note_progress(struct front_stream *stream) {
    timer_set(stream->connection->scheduler, &stream->timer,
              is_discarding(stream) ? DISCARD_MS : stream->timeout);
}

static void reset(struct front_stream *stream, uint32_t error) {
    http2_reset(&stream->connection->http2, &stream->http2, error);
}

static void give_credit(struct front_stream *stream) {
    if (stream->http2.unconsumed == 0 || (stream->exchange && exchange_congested(stream->exchange)))
        return;
    http2_consume(&stream->connection->http2, &stream->http2, stream->http2.unconsumed);
    front_schedule_flush(stream->connection);
}

void front_stream_save_download(struct front_stream *stream) {
    if (stream->download_saved || !stream->exchange || stream->http2.sending == MESSAGE_HEAD)
        return;
    stream->download_saved = true;
    uint8_t saved[DOWNLOAD_SAVED_MAX];
    struct writer out = writer_of(saved, sizeof saved);
    if (!exchange_save_download(stream->exchange, &out) ||
        !buffer_append(&stream->download, bytes_of(saved, out.len)))
        header_list_free(&stream->head);
}

static void end_exchange(struct front_stream *stream, enum outcome otherwise) {
    struct exchange *exchange = stream->exchange;
    stream->exchange = NULL;
    if (exchange)
        exchange_end(exchange, otherwise);
}

/* The backend is let go as soon as it is done with, however slowly the client reads. */
static void conclude(struct front_stream *stream) {
    if (!stream->exchange)
        return;
    const struct exchange_progress *progress = exchange_progress(stream->exchange);
    /* Clients end an upload early once it is refused, whatever length they had stated. */
    stream->http2.may_end_short = progress->request_unwanted;
    if (!progress->response_done || (stream->http2.receiving != MESSAGE_ENDED && !progress->request_unwanted))
        return;
    if (stream->http2.sending != MESSAGE_ENDED && stream->connection->keeps_checkpoints)
        front_stream_save_download(stream);
    end_exchange(stream, OUTCOME_OK);
    give_credit(stream);
    if (is_discarding(stream) && stream->connection->state == FRONT_INPUT_ENDED)
        reset(stream, H2_NO_ERROR);
    else if (stream->http2.open)
        note_progress(stream);
}

static bool is_full(const struct front_stream *stream) {
    return buffer_len(&stream->http2.pending) >= HTTP2_PENDING_FULL ||
           buffer_len(&stream->connection->http2.output) >= OUTPUT_FULL;
}

static void unblock(struct front_stream *stream) {
    if (stream->blocked && stream->exchange && stream->http2.open && !is_full(stream)) {
        stream->blocked = false;
        exchange_resume(stream->exchange);
    }
}

static size_t room(void *owner) {
    struct front_stream *stream = owner;
    struct front_connection *connection = stream->connection;
    stream->blocked = !stream->http2.open || is_full(stream);
    if (stream->blocked) {
        connection->has_blocked_streams |= buffer_len(&stream->http2.pending) < HTTP2_PENDING_FULL;
        return 0;
    }
    size_t sendable =
        MIN(http2_credit(&connection->http2, &stream->http2), client_stream_room(connection->client));
    return MAX(sendable, HTTP2_PENDING_FULL);
}

static void send_head(struct front_stream *stream, const struct response *head, enum head_kind kind) {
    struct header_list list = { 0 };
    if (response_to_headers(head, &list))
        http2_send_head(&stream->connection->http2, &stream->http2, &list, kind);
    else
        reset(stream, H2_INTERNAL_ERROR);
    header_list_free(&list);
    front_schedule_flush(stream->connection);
}

static void on_interim(void *owner, const struct response *head) {
    send_head(owner, head, HEAD_INTERIM);
}

static void on_response(void *owner, const struct response *head, const struct body *body) {
    struct front_stream *stream = owner;
    struct front_connection *connection = stream->connection;
    enum outcome outcome = exchange_progress(stream->exchange)->outcome;
    /* A client that waits for a backend's answer before it cancels cannot outrun that backend. */
    if (head && outcome == OUTCOME_OK && exchange_backend(stream->exchange))
        http2_earn_reset(&connection->http2);
    if (head)
        send_head(stream, head,
                  body->last && body->len == 0 && !body->trailers ? HEAD_WITHOUT_BODY : HEAD_WITH_BODY);
    if (body->trailers && !trailers_to_headers(body->trailers, &stream->http2.trailers))
        reset(stream, H2_INTERNAL_ERROR);
    http2_send_content(&connection->http2, &stream->http2, body->views, body->count, body->last);
    if (outcome == OUTCOME_LISTENER_GONE)
        goaway_start(&connection->goaway);
    front_schedule_flush(connection);
    conclude(stream);
}

static void on_drained(void *owner) {
    give_credit(owner);
    conclude(owner);
}

static void on_cut(void *owner, enum reset_code code) {
    reset(owner, code);
}

static void on_timeout(struct timer *timer) {
    struct front_stream *stream = CONTAINER_OF(timer, struct front_stream, timer);
    if (is_discarding(stream)) {
        reset(stream, H2_NO_ERROR); /* RFC 9113, 8.1 */
        return;
    }
    outcome_count(OUTCOME_STREAM_TIMEOUT);
    reset(stream, H2_CANCEL);
    end_exchange(stream, OUTCOME_STREAM_TIMEOUT);
}

struct front_stream *front_stream_new(struct front_connection *connection) {
    struct front_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct front_stream){ .connection = connection, .timer.fire = on_timeout };
    list_append(&connection->streams, &stream->node);
    return stream;
}

/* False without memory. */
static bool begin_exchange(struct front_stream *stream) {
    /* No request of HTTP/2 has `upgrade`, so there is no on_switch. */
    static const struct front front = { .room = room,
                                        .on_interim = on_interim,
                                        .on_response = on_response,
                                        .on_drained = on_drained,
                                        .on_cut = on_cut };
    stream->exchange = exchange_new(stream->connection->client, &front, stream);
    if (!stream->exchange)
        return false;
    stream->timeout = exchange_limits(stream->exchange)->stream_timeout;
    note_progress(stream);
    return true;
}

static void start_request(struct front_stream *stream, struct request *request, enum parse_result result,
                          bool ended) {
    struct body body;
    body_clear(&body, ended);
    if (result == PARSE_OK)
        exchange_start(stream->exchange, request, &body);
    else
        exchange_refuse(stream->exchange, request, result);
}

/* HPACK sends a field in one byte, and it then takes fifty in memory. So max_header_size alone would let one
 * connection hold ten times as much as its limits suggest. */
static bool has_room_for_head(const struct front_connection *connection, size_t cost) {
    const struct http2_settings *limits = &connection->http2.ours;
    return connection->heads_cost + cost <=
           MAX((size_t)limits->max_streams * limits->max_header_size, HEADS_COST_MIN);
}

void front_stream_on_request(struct http2_connection *http2, uint32_t id, struct header_list *head,
                             bool ended) {
    struct front_connection *connection = front_connection_of(http2);
    LOCAL_FIELDS(fields);
    struct request request = { .fields = &fields };
    enum parse_result result = request_from_headers(head, ended, &request);
    timer_cancel(&connection->header_timer);
    timer_cancel(&connection->idle_timer);
    if (result == PARSE_MALFORMED) {
        http2_refuse(http2, id, H2_PROTOCOL_ERROR);
        return;
    }
    size_t cost = result == PARSE_OK ? buffer_len(&head->text) + fields.count * sizeof *fields.items : 0;
    if (!has_room_for_head(connection, cost)) {
        metric_add(&heads_too_costly, 1);
        http2_refuse(http2, id, H2_REFUSED_STREAM);
        return;
    }
    struct front_stream *stream = front_stream_new(connection);
    uint64_t length =
        result == PARSE_OK && request.framing == FRAMING_LENGTH ? request.length : CONTENT_UNLIMITED;
    if (!stream || !begin_exchange(stream) || !http2_accept(http2, &stream->http2, id, ended, length)) {
        http2_refuse(http2, id, H2_REFUSED_STREAM);
        if (stream)
            list_append(&connection->closed_streams, &stream->node);
        return;
    }
    stream->head_cost = cost;
    connection->heads_cost += cost;
    if (head->truncated) /* it took more work than any request that we accept */
        http2_charge_reset(http2);
    request.replay = http2->input_replayed ? connection->replay : REPLAY_NONE;
    start_request(stream, &request, result, ended);
    if (result == PARSE_OK && connection->keeps_checkpoints)
        header_list_move(&stream->head, head);
}

void front_stream_on_content(struct http2_stream *http2, struct bytes content, bool ended) {
    struct front_stream *stream = front_stream_of(http2);
    bool is_short = ended && http2->content_left != 0 && http2->content_left != CONTENT_UNLIMITED;
    struct body body;
    body_clear(&body, ended && !is_short);
    body_add(&body, content);
    stream->had_content = stream->had_content || content.len > 0;
    if (stream->exchange)
        exchange_send(stream->exchange, &body);
    if (!is_discarding(stream))
        note_progress(stream);
    give_credit(stream);
    conclude(stream);
}

void front_stream_on_trailers(struct http2_stream *http2, struct header_list *list) {
    struct front_stream *stream = front_stream_of(http2);
    LOCAL_FIELDS(trailers);
    enum parse_result result = trailers_from_headers(list, &trailers);
    timer_cancel(&stream->connection->header_timer);
    stream->had_content = true;
    if (result == PARSE_MALFORMED) {
        http2_reject(&stream->connection->http2, http2, H2_PROTOCOL_ERROR);
        return;
    }
    struct body body;
    body_clear(&body, true);
    body.trailers = trailers.count > 0 ? &trailers : NULL;
    if (result != PARSE_OK) /* it frees the stream while the backend is still at work, as a reset does */
        http2_charge_reset(&stream->connection->http2);
    if (stream->exchange && result != PARSE_OK)
        exchange_refuse(stream->exchange, NULL, result);
    else if (stream->exchange && (http2->content_left == 0 || http2->content_left == CONTENT_UNLIMITED))
        exchange_send(stream->exchange, &body);
    conclude(stream);
}

void front_stream_on_sent(struct http2_stream *http2) {
    struct front_stream *stream = front_stream_of(http2);
    note_progress(stream);
    unblock(stream);
    stream->connection->has_blocked_streams |=
        stream->blocked && buffer_len(&http2->pending) < HTTP2_PENDING_FULL;
}

void front_stream_on_close(struct http2_stream *http2, enum stream_closer closer UNUSED,
                           uint32_t error UNUSED) {
    struct front_stream *stream = front_stream_of(http2);
    timer_cancel(&stream->timer);
    list_append(&stream->connection->closed_streams, &stream->node);
    front_schedule_flush(stream->connection);
}

/* A request that cannot be sent again gets 502. A reset would make browsers repeat it, even a POST. */
static void resume_request(struct front_stream *stream) {
    bool is_whole = stream->http2.receiving == MESSAGE_ENDED && !stream->had_content;
    LOCAL_FIELDS(fields);
    struct request request = { .fields = &fields };
    enum parse_result result = request_from_headers(&stream->head, is_whole, &request);
    request.replay = is_whole ? stream->connection->replay : REPLAY_FORBIDDEN;
    if (stream->http2.sending == MESSAGE_HEAD && result == PARSE_MALFORMED) /* its head was not saved */
        exchange_fail(stream->exchange, OUTCOME_NOT_REPEATED);
    else if (stream->http2.sending == MESSAGE_HEAD)
        start_request(stream, &request, result, is_whole);
    else if (result == PARSE_OK && request.replay == REPLAY_IF_SAFE)
        exchange_continue(stream->exchange, &request, buffer_bytes(&stream->download),
                          stream->http2.content_sent);
    else
        reset(stream, H2_INTERNAL_ERROR);
}

void front_stream_resume(struct front_stream *stream) {
    enum message_phase sending = stream->http2.sending;
    http2_consume(&stream->connection->http2, &stream->http2, 0); /* what the last owner withheld is gone */
    if (sending == MESSAGE_ENDED && !stream->upload_lost)
        note_progress(stream);
    else if ((sending == MESSAGE_HEAD || (sending == MESSAGE_BODY && stream->download_saved)) &&
             begin_exchange(stream))
        resume_request(stream);
    else
        reset(stream, H2_INTERNAL_ERROR);
}

void front_streams_unblock(struct front_connection *connection) {
    connection->has_blocked_streams = false;
    LIST_EACH (node, &connection->streams)
        unblock(CONTAINER_OF(node, struct front_stream, node));
}

void front_streams_end_input(struct front_connection *connection) {
    LIST_EACH (node, &connection->streams) {
        struct front_stream *stream = CONTAINER_OF(node, struct front_stream, node);
        if (stream->exchange)
            exchange_input_ended(stream->exchange);
        if (stream->exchange && stream->http2.receiving != MESSAGE_ENDED)
            exchange_fail(stream->exchange, OUTCOME_REQUEST_CUT);
        conclude(stream);
        if (is_discarding(stream))
            reset(stream, H2_NO_ERROR);
        else if (buffer_len(&stream->http2.pending) > 0 &&
                 http2_credit(&connection->http2, &stream->http2) == 0)
            reset(stream, H2_CANCEL);
    }
}

void front_streams_free(struct list *streams, enum outcome if_unfinished) {
    for (struct list *node; (node = list_pop(streams));) {
        struct front_stream *stream = CONTAINER_OF(node, struct front_stream, node);
        stream->connection->heads_cost -= stream->head_cost;
        end_exchange(stream, if_unfinished);
        timer_cancel(&stream->timer);
        http2_stream_free(&stream->http2);
        header_list_free(&stream->head);
        buffer_free(&stream->download);
        free(stream);
    }
}
