/* The front end for HTTP/1.0 and 1.1 clients: one exchange at a time, while pipelined requests wait. */
#include <stdlib.h>

#include "dagent/http1/body_reader.h"
#include "dagent/http1/serializer.h"
#include "dagent/http1/unparsed.h"
#include "dagent/protocols.h"
#include "dagent/proxy/exchange.h"
#include "dagent/tcp/relay.h"

enum {
    WAITING_INPUT_MAX = 16 * 1024, /* with more pipelined input than this, the client gets no credit */
    READ_MIN = 16 * 1024, /* it is cheaper to pass the client's room a little than to make smaller reads */
};

enum reading { READING_HEAD, READING_BODY, READING_DONE, READING_FAILED };

struct http1_connection { /* all that an idle connection costs */
    struct client_stream *stream;
    struct transaction *transaction; /* NULL between requests */
    struct buffer unparsed;
    struct deferred advance;
    uint64_t fresh_len; /* of all input that was not replayed; replayed input comes before it */
    enum input_end input_end;
    bool input_ended, paused, closed;
};

struct transaction { /* one request and its response */
    struct exchange *exchange;
    const struct exchange_progress *progress;
    struct http1_connection *client;
    struct timer timer; /* for the head; and once the client is gone, for the requests that it left waiting */
    struct head_search search;
    struct body_reader reader;
    enum reading reading;
    enum http_version version;
    bool replayed, keep_alive, chunked, offers_upgrade;
};

static struct scheduler *client_scheduler(const struct http1_connection *client) {
    return client_stream_context(client->stream)->scheduler;
}

static bool client_is_gone(const struct http1_connection *client) {
    return client->input_ended && client->input_end == INPUT_CUT;
}

static size_t client_room(struct http1_connection *client) {
    size_t room = client_is_gone(client) ? READ_MIN : client_stream_room(client->stream);
    return room > 0 ? MAX(room, READ_MIN) : 0;
}

static void client_pause(struct http1_connection *client, bool paused) {
    if (client->paused != paused)
        client_stream_pause(client->stream, paused);
    client->paused = paused;
}

static void client_end_transaction(struct http1_connection *client, enum outcome otherwise) {
    struct transaction *transaction = client->transaction;
    if (!transaction)
        return;
    client->transaction = NULL;
    timer_cancel(&transaction->timer);
    exchange_end(transaction->exchange, otherwise);
    free(transaction);
}

static void client_free(struct http1_connection *client) {
    client_end_transaction(client, OUTCOME_CLIENT_LEFT);
    deferred_cancel(&client->advance);
    buffer_free(&client->unparsed);
    free(client);
}

static void client_close(struct http1_connection *client, bool clean) {
    if (!client->closed)
        client_stream_finish(client->stream, clean);
    client->closed = true;
}

static void client_write(struct http1_connection *client, struct serializer *out, enum write_end then) {
    if (out->failed)
        client_close(client, false);
    else if (!client->closed)
        client_stream_write(client->stream, out->parts, out->count, then);
    client->closed = client->closed || then == WRITE_CLOSE;
    serializer_free(out);
}

static struct bytes skip_empty_lines(struct bytes in) { /* RFC 9112, 2.2 */
    size_t len = 0;
    while (len < in.len && (in.at[len] == '\r' || in.at[len] == '\n'))
        len++;
    return bytes_after(in, len);
}

/* What follows a complete response. */
static enum write_end transaction_after_response(struct transaction *transaction) {
    struct http1_connection *client = transaction->client;
    if (!transaction->keep_alive || transaction->reading == READING_FAILED)
        return WRITE_CLOSE;
    if (transaction->reading == READING_BODY || skip_empty_lines(buffer_bytes(&client->unparsed)).len > 0)
        return WRITE_MORE;
    return client->input_ended ? WRITE_CLOSE : WRITE_REST;
}

static void transaction_serialize_head(struct transaction *transaction, struct serializer *out,
                                       const struct response *head) {
    transaction->chunked = head->framing == FRAMING_STREAM && transaction->version == HTTP_11;
    bool ends_by_close = head->framing == FRAMING_STREAM && !transaction->chunked;
    if (ends_by_close || outcomes[transaction->progress->outcome].closes ||
        (transaction->reading != READING_DONE && transaction->progress->request_unwanted))
        transaction->keep_alive = false;
    enum persistence kept = transaction->version == HTTP_10 ? PERSIST_KEEP_ALIVE : PERSIST_UNSAID;
    serialize_response(out, head, transaction->chunked, transaction->keep_alive ? kept : PERSIST_CLOSE);
}

static void on_response(void *owner, const struct response *head, const struct body *body) {
    struct transaction *transaction = owner;
    struct http1_connection *client = transaction->client;
    struct serializer out;
    serializer_init(&out);
    if (head)
        transaction_serialize_head(transaction, &out, head);
    serialize_body(&out, body, transaction->chunked);
    if (!body->last) {
        client_write(client, &out, WRITE_MORE);
        return;
    }
    bool upload_goes_on = transaction->reading == READING_BODY && !transaction->progress->request_unwanted;
    if (transaction->reading == READING_BODY && !upload_goes_on)
        transaction->keep_alive = false;
    enum write_end then = upload_goes_on ? WRITE_MORE : transaction_after_response(transaction);
    if (upload_goes_on && !transaction->keep_alive)
        then = WRITE_SHUT;
    if (then == WRITE_REST) {
        buffer_free(&client->unparsed);
        client_pause(client, false);
    }
    client_write(client, &out, then);
    if (!upload_goes_on)
        client_end_transaction(client, OUTCOME_OK);
    if (then == WRITE_MORE)
        deferred_schedule(client_scheduler(client), &client->advance);
}

static void on_interim(void *owner, const struct response *head) {
    struct transaction *transaction = owner;
    if (transaction->version == HTTP_10) /* RFC 9110, 15.2 */
        return;
    struct serializer out;
    serializer_init(&out);
    serialize_response(&out, head, false, PERSIST_UNSAID);
    client_write(transaction->client, &out, WRITE_MORE);
}

static void on_switch(void *owner, const struct response *head, struct bytes rest,
                      struct upstream *upstream) {
    struct http1_connection *client = ((struct transaction *)owner)->client;
    struct body first;
    body_clear(&first, false);
    body_add(&first, rest);
    struct serializer out;
    serializer_init(&out);
    serialize_response(&out, head, false, PERSIST_UNSAID);
    serialize_body(&out, &first, false);
    client_write(client, &out, WRITE_MORE);
    struct bytes early = buffer_bytes(&client->unparsed);
    if (early.len > 0)
        upstream_write(upstream, &early, 1);
    const enum input_end *input_end = client->input_ended ? &client->input_end : NULL;
    if (!client->closed && relay_take_over(client->stream, upstream,
                                           exchange_backend(client->transaction->exchange), input_end)) {
        client_free(client);
        return;
    }
    upstream_abort(upstream);
    client_close(client, false);
}

static size_t on_exchange_room(void *owner) {
    return client_room(((struct transaction *)owner)->client);
}

static void on_drained(void *owner) {
    struct http1_connection *client = ((struct transaction *)owner)->client;
    deferred_schedule(client_scheduler(client), &client->advance);
}

static void on_cut(void *owner, enum reset_code code UNUSED) {
    client_close(((struct transaction *)owner)->client, false);
}

static const struct front http1_front = { .room = on_exchange_room,
                                          .on_interim = on_interim,
                                          .on_response = on_response,
                                          .on_switch = on_switch,
                                          .on_drained = on_drained,
                                          .on_cut = on_cut };

static void transaction_stop_reading(struct transaction *transaction) {
    transaction->reading = READING_FAILED;
    timer_cancel(&transaction->timer);
    if (transaction->progress->response_done)
        client_close(transaction->client, true);
}

static void transaction_fail(struct transaction *transaction, enum outcome outcome) {
    exchange_fail(transaction->exchange, outcome);
    transaction_stop_reading(transaction);
}

static void on_transaction_timeout(struct timer *timer) {
    struct transaction *transaction = CONTAINER_OF(timer, struct transaction, timer);
    if (transaction->reading == READING_HEAD)
        transaction_fail(transaction, OUTCOME_HEADER_TIMEOUT);
    else
        client_close(transaction->client, false);
}

static void transaction_start_timer(struct transaction *transaction) {
    if (!timer_armed(&transaction->timer))
        timer_set(client_scheduler(transaction->client), &transaction->timer,
                  exchange_limits(transaction->exchange)->header_timeout);
}

static bool client_begin_transaction(struct http1_connection *client, bool replayed) {
    struct transaction *transaction = malloc(sizeof *transaction);
    struct exchange *exchange = transaction ? exchange_new(client->stream, &http1_front, transaction) : NULL;
    if (!exchange) {
        free(transaction);
        client_close(client, false);
        return false;
    }
    *transaction = (struct transaction){ .exchange = exchange,
                                         .progress = exchange_progress(exchange),
                                         .client = client,
                                         .timer.fire = on_transaction_timeout,
                                         .search.limit = (uint32_t)exchange_limits(exchange)->max_header_size,
                                         .reading = READING_HEAD,
                                         .version = HTTP_11,
                                         .replayed = replayed };
    client->transaction = transaction;
    return true;
}

/* Each of the readers says whether there may be more to read in `in`. */
static bool transaction_read_head(struct transaction *transaction, struct bytes *in) {
    LOCAL_FIELDS(fields);
    LOCAL_FIELDS(trailers);
    struct request request = { .fields = &fields };
    enum parse_result result = request_parse(in, &transaction->search, &request);
    if (result == PARSE_NEED_MORE) {
        transaction_start_timer(transaction);
        return false;
    }
    timer_cancel(&transaction->timer);
    transaction->version = request.version;
    struct body body;
    if (result == PARSE_OK) {
        transaction->reader =
            body_reader_of(request.framing, request.length, transaction->search.limit, FROM_CLIENT);
        result = body_read(&transaction->reader, in, &trailers, &body);
    }
    if (result > PARSE_NEED_MORE) {
        exchange_refuse(transaction->exchange, &request, result);
        transaction_stop_reading(transaction);
        return true;
    }
    transaction->keep_alive = request.keep_alive;
    transaction->offers_upgrade = request.upgrade.len > 0;
    transaction->reading = body.last ? READING_DONE : READING_BODY;
    if (transaction->replayed) /* a lost DAgent may have passed the tunnel's first bytes on */
        request.replay = transaction->offers_upgrade && in->len > transaction->client->fresh_len
                             ? REPLAY_FORBIDDEN
                             : REPLAY_IF_SAFE;
    exchange_start(transaction->exchange, &request, &body);
    return result == PARSE_OK;
}

static bool transaction_read_body(struct transaction *transaction, struct bytes *in) {
    LOCAL_FIELDS(trailers);
    struct body body;
    enum parse_result result = body_read(&transaction->reader, in, &trailers, &body);
    if (result > PARSE_NEED_MORE) {
        exchange_refuse(transaction->exchange, NULL, result);
        transaction_stop_reading(transaction);
        return true;
    }
    exchange_send(transaction->exchange, &body);
    if (body.last)
        transaction->reading = READING_DONE;
    if (body.last && transaction->progress->response_done) {
        struct http1_connection *client = transaction->client;
        if (!transaction->keep_alive)
            client_close(client, true);
        client_end_transaction(client, OUTCOME_OK);
    }
    return result == PARSE_OK;
}

static bool client_read(struct http1_connection *client, struct bytes *in) {
    if (!client->transaction) {
        *in = skip_empty_lines(*in);
        /* A client that does not read its responses gets no more of them, not even error pages. */
        return in->len > 0 && client_room(client) > 0 &&
               client_begin_transaction(client, in->len > client->fresh_len);
    }
    switch (client->transaction->reading) {
    case READING_HEAD:
        return transaction_read_head(client->transaction, in);
    case READING_BODY:
        return transaction_read_body(client->transaction, in);
    case READING_FAILED:
        *in = (struct bytes){ 0 };
        return false;
    default:
        if (client->transaction->offers_upgrade && client->transaction->progress->status == 0 &&
            in->len > client->fresh_len)
            transaction_fail(client->transaction, OUTCOME_NOT_REPEATED); /* as in transaction_read_head */
        return false;
    }
}

static void transaction_on_input_end(struct transaction *transaction) {
    struct http1_connection *client = transaction->client;
    exchange_input_ended(transaction->exchange);
    if (transaction->reading == READING_HEAD || transaction->reading == READING_BODY)
        transaction_fail(transaction, OUTCOME_REQUEST_CUT);
    if (!client_is_gone(client))
        return;
    if (transaction->reading == READING_DONE && buffer_len(&client->unparsed) > 0) {
        transaction_start_timer(transaction);
        exchange_resume(transaction->exchange);
    } else {
        client_close(client, false);
    }
}

/* Decides what to wait for, once all that can be read has been. */
static void client_update(struct http1_connection *client) {
    struct transaction *transaction = client->transaction;
    size_t waiting = buffer_len(&client->unparsed);
    if (transaction && transaction->reading == READING_BODY)
        client_pause(client, exchange_congested(transaction->exchange));
    else
        client_pause(client,
                     waiting > WAITING_INPUT_MAX && !(transaction && transaction->reading == READING_HEAD));
    if (!transaction && waiting == 0) {
        if (client->input_ended)
            client_close(client, !client_is_gone(client));
        else
            client_stream_write(client->stream, NULL, 0, WRITE_REST);
    } else if (transaction && transaction->reading == READING_BODY && transaction->progress->response_done &&
               transaction->progress->request_unwanted) {
        client_close(client, true);
    } else if (transaction && client->input_ended) {
        transaction_on_input_end(transaction);
    }
}

static void client_advance(struct http1_connection *client, struct bytes in) {
    if (client->closed)
        return;
    bool has_memory = unparsed_join(&client->unparsed, &in);
    while (has_memory && !client->closed && client_read(client, &in))
        ;
    if (!has_memory || !unparsed_keep(&client->unparsed, in))
        client_close(client, false);
    if (!client->closed)
        client_update(client);
}

static void on_advance(struct deferred *deferred) {
    struct http1_connection *client = CONTAINER_OF(deferred, struct http1_connection, advance);
    if (client->transaction || buffer_len(&client->unparsed) > 0)
        client_advance(client, (struct bytes){ 0 });
}

static void on_data(void *state, struct bytes plaintext, bool replayed) {
    struct http1_connection *client = state;
    client->fresh_len = replayed ? 0 : client->fresh_len + plaintext.len;
    client_advance(client, plaintext);
}

static void on_input_end(void *state, enum input_end end) {
    struct http1_connection *client = state;
    client->input_ended = true;
    client->input_end = end;
    client_advance(client, (struct bytes){ 0 });
}

static void on_room(void *state) {
    struct http1_connection *client = state;
    if (client->transaction)
        exchange_resume(client->transaction->exchange);
    else
        deferred_schedule(client_scheduler(client), &client->advance);
}

static void on_close(void *state) {
    client_free(state);
}

static struct http1_connection *client_new(struct client_stream *stream) {
    static const struct protocol http1 = {
        .on_data = on_data, .on_input_end = on_input_end, .on_room = on_room, .on_close = on_close
    };
    struct http1_connection *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (struct http1_connection){ .stream = stream, .advance.run = on_advance };
    client_stream_serve(stream, &http1, client);
    return client;
}

bool http1_serve(struct client_stream *stream) {
    return client_new(stream) != NULL;
}

void http1_answer_lost_request(struct client_stream *stream) {
    struct http1_connection *client = client_new(stream);
    if (!client)
        client_stream_finish(stream, false);
    else if (client_begin_transaction(client, true))
        exchange_fail_now(client->transaction->exchange, OUTCOME_NOT_REPEATED);
}
