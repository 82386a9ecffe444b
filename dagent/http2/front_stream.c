/* One request of an HTTP/2 client: passes it to an exchange, and the response back. */
#include <stdlib.h>

#include "dagent/http2/front.h"

struct front_stream {
    struct exchange *exchange; /* NULL once it has been ended */
    struct front_connection *connection;
    struct list node;
    struct outbox outbox;
    struct timer timer; /* the GAgent sees only whether the connection as a whole is silent */
    uint32_t timeout;
    size_t withheld; /* bytes received, for which the stream has had no new credit */
    bool by_backend; /* the response is not our own */
    bool request_ended, response_sent, blocked;
    bool closed; /* or reset: nothing more may be submitted */
};

static void stream_note_progress(struct front_stream *stream) {
    timer_set(stream->connection->scheduler, &stream->timer, stream->timeout);
}

static void stream_reset(struct front_stream *stream, uint32_t error_code) {
    struct framer *framer = &stream->connection->framer;
    if (!stream->closed)
        framer_check(framer, nghttp2_submit_rst_stream(framer->session, NGHTTP2_FLAG_NONE,
                                                       stream->outbox.stream_id, error_code));
    stream->closed = true;
    front_schedule_flush(stream->connection);
}

static void stream_give_credit(struct front_stream *stream) {
    struct front_connection *connection = stream->connection;
    if (stream->withheld == 0 || (stream->exchange && exchange_congested(stream->exchange)))
        return;
    if (!stream->closed)
        framer_check(&connection->framer,
                     nghttp2_session_consume_stream(connection->framer.session, stream->outbox.stream_id,
                                                    stream->withheld));
    connection->withheld -= stream->withheld;
    stream->withheld = 0;
    front_schedule_flush(connection);
}

static void stream_end_exchange(struct front_stream *stream, enum outcome otherwise) {
    if (stream->exchange)
        exchange_end(stream->exchange, otherwise);
    stream->exchange = NULL;
    stream_give_credit(stream);
}

/* The backend is let go as soon as it is done with, however slowly the client reads. */
static void stream_conclude(struct front_stream *stream) {
    const struct exchange_progress *progress = stream->exchange ? exchange_progress(stream->exchange) : NULL;
    if (progress && progress->response_done && (stream->request_ended || progress->request_unwanted))
        stream_end_exchange(stream, OUTCOME_OK);
    if (!stream->exchange && stream->response_sent && !stream->request_ended)
        stream_reset(stream, NGHTTP2_NO_ERROR); /* RFC 9113, 8.1 */
}

static size_t on_exchange_room(void *owner) {
    struct front_stream *stream = owner;
    nghttp2_session *session = stream->connection->framer.session;
    stream->blocked = stream->closed || outbox_len(&stream->outbox) >= OUTBOX_FULL;
    if (stream->blocked)
        return 0;
    int32_t window = MIN(nghttp2_session_get_remote_window_size(session),
                         nghttp2_session_get_stream_remote_window_size(session, stream->outbox.stream_id));
    size_t room = client_stream_room(stream->connection->client);
    return MAX(MIN((size_t)MAX(window, 0), room), OUTBOX_FULL);
}

static void stream_submit_head(struct front_stream *stream, const struct response *head, bool bodiless) {
    struct framer *framer = &stream->connection->framer;
    int32_t id = stream->outbox.stream_id;
    LOCAL_PAIRS(pairs);
    pairs_of_response(&pairs, head);
    nghttp2_data_provider body = outbox_provider(&stream->outbox);
    if (pairs.failed)
        stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    else if (head->status < 200)
        framer_check(framer, nghttp2_submit_headers(framer->session, NGHTTP2_FLAG_NONE, id, NULL, pairs.items,
                                                    pairs.count, NULL));
    else
        framer_check(framer, nghttp2_submit_response(framer->session, id, pairs.items, pairs.count,
                                                     bodiless ? NULL : &body));
}

static void on_interim(void *owner, const struct response *head) {
    struct front_stream *stream = owner;
    if (!stream->closed)
        stream_submit_head(stream, head, false);
    front_schedule_flush(stream->connection);
}

static void on_response(void *owner, const struct response *head, const struct body *body) {
    struct front_stream *stream = owner;
    struct front_connection *connection = stream->connection;
    if (head && !stream->closed)
        stream_submit_head(stream, head, body->last && body->len == 0 && !body->trailers);
    if (!stream->closed && !framer_queue(&connection->framer, &stream->outbox, body))
        stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    enum outcome outcome = exchange_progress(stream->exchange)->outcome;
    stream->by_backend = outcome == OUTCOME_OK;
    if (outcome == OUTCOME_LISTENER_GONE)
        goaway_start(&connection->goaway);
    front_schedule_flush(connection);
    if (body->last)
        stream_conclude(stream);
}

static void on_drained(void *owner) {
    struct front_stream *stream = owner;
    stream_give_credit(stream);
    stream_conclude(stream);
}

static void on_cut(void *owner, enum reset_code code) {
    stream_reset(owner, code);
}

static void on_timeout(struct timer *timer) {
    struct front_stream *stream = CONTAINER_OF(timer, struct front_stream, timer);
    outcome_count(OUTCOME_STREAM_TIMEOUT);
    stream_reset(stream, NGHTTP2_CANCEL);
    stream_end_exchange(stream, OUTCOME_STREAM_TIMEOUT);
}

bool front_stream_open(struct front_connection *connection, int32_t stream_id, bool ended) {
    /* No request of HTTP/2 has `upgrade`, so there is no on_switch. */
    static const struct front http2_front = { .room = on_exchange_room,
                                              .on_interim = on_interim,
                                              .on_response = on_response,
                                              .on_drained = on_drained,
                                              .on_cut = on_cut };
    struct front_stream *stream = malloc(sizeof *stream);
    struct exchange *exchange = stream ? exchange_new(connection->client, &http2_front, stream) : NULL;
    if (!exchange) {
        free(stream);
        return false;
    }
    *stream = (struct front_stream){ .connection = connection,
                                     .outbox.stream_id = stream_id,
                                     .timer.fire = on_timeout,
                                     .exchange = exchange,
                                     .request_ended = ended };
    list_append(&connection->streams, &stream->node);
    connection->stream_count++;
    nghttp2_session_set_stream_user_data(connection->framer.session, stream_id, stream);
    stream->timeout = exchange_limits(exchange)->stream_timeout;
    stream_note_progress(stream);

    LOCAL_FIELDS(fields);
    struct request request = { .fields = &fields };
    struct body body;
    body_clear(&body, ended);
    enum parse_result result = block_read_request(&connection->block, ended, &request);
    if (result == PARSE_OK)
        exchange_start(stream->exchange, &request, &body);
    else
        exchange_refuse(stream->exchange, &request, result);
    return true;
}

void front_stream_receive(struct front_stream *stream, struct bytes content) {
    struct body body;
    body_clear(&body, false);
    body_add(&body, content);
    if (stream->exchange)
        exchange_send(stream->exchange, &body);
    stream->withheld += content.len;
    stream->connection->withheld += content.len;
    stream_give_credit(stream);
    stream_note_progress(stream);
}

bool front_stream_end_request(struct front_stream *stream, const struct block *trailers) {
    stream->request_ended = true;
    if (!stream->exchange)
        return true;
    LOCAL_FIELDS(fields);
    struct body body;
    body_clear(&body, true);
    enum parse_result result = trailers ? block_read_trailers(trailers, &fields) : PARSE_OK;
    if (trailers && fields.count > 0)
        body.trailers = &fields;
    if (result == PARSE_OK)
        exchange_send(stream->exchange, &body);
    else
        exchange_refuse(stream->exchange, NULL, result);
    stream_conclude(stream);
    return result == PARSE_OK;
}

void front_stream_on_taken(struct outbox *outbox) {
    struct front_stream *stream = CONTAINER_OF(outbox, struct front_stream, outbox);
    stream_note_progress(stream);
    if (stream->blocked && stream->exchange && outbox_len(outbox) < OUTBOX_FULL) {
        stream->blocked = false;
        exchange_resume(stream->exchange);
    }
}

/* A page of our own costs the client nothing, and savings without a ceiling would pay for a flood. */
static void stream_earn_reset(const struct front_stream *stream) {
    struct token_bucket *resets = &stream->connection->resets;
    if (stream->by_backend && resets->left < (uint64_t)resets->burst + stream->connection->max_streams)
        token_bucket_earn(resets, 1);
}

/* It comes within a flush, which may be within on_response; so the exchange is not ended here. */
void front_stream_on_response_sent(struct front_stream *stream) {
    stream->response_sent = true;
    stream_earn_reset(stream);
    if (!stream->exchange)
        stream_conclude(stream);
}

void front_stream_on_close(struct front_stream *stream) {
    stream->closed = true;
    stream->connection->stream_count--;
    list_append(&stream->connection->closed_streams, &stream->node);
    front_schedule_flush(stream->connection);
}

void front_streams_cut_short(struct front_connection *connection) {
    LIST_EACH (node, &connection->streams) {
        struct front_stream *stream = CONTAINER_OF(node, struct front_stream, node);
        if (stream->request_ended || !stream->exchange)
            continue;
        exchange_fail(stream->exchange, OUTCOME_REQUEST_CUT);
        stream_conclude(stream);
    }
}

void front_streams_free(struct list *streams, enum outcome if_unfinished) {
    for (struct list *node; (node = list_pop(streams));) {
        struct front_stream *stream = CONTAINER_OF(node, struct front_stream, node);
        stream->closed = true;
        stream_end_exchange(stream, if_unfinished);
        timer_cancel(&stream->timer);
        outbox_free(&stream->outbox);
        free(stream);
    }
}
