/* One request of an HTTP/1.x client, from its first byte to its exchange. */
#include <stdlib.h>

#include "dagent/http1/front.h"

enum {
    FIRST_PROBE_MS = 250,
    PROBES_MAX = 14,       /* Go's TLS gives up after 16 empty records in a row */
    ORPHAN_WAIT_MS = 2000, /* for a response, so that the requests after it can still be delivered */
};

struct bytes skip_empty_lines(struct bytes in) { /* RFC 9112, 2.2 */
    size_t len = 0;
    while (len < in.len && (in.at[len] == '\r' || in.at[len] == '\n'))
        len++;
    return bytes_after(in, len);
}

static void transaction_set_timer(struct transaction *transaction, uint64_t delay_ms) {
    if (!timer_armed(&transaction->timer))
        timer_set(client_stream_context(transaction->client->stream)->scheduler, &transaction->timer,
                  delay_ms);
}

static void transaction_stop_reading(struct transaction *transaction) {
    transaction->reading = READING_FAILED;
    timer_cancel(&transaction->timer);
    if (transaction->continuation) /* an error page would land in the midst of a body */
        http1_close(transaction->client, false);
    else if (transaction->progress->response_done)
        http1_close(transaction->client, true);
}

static void transaction_fail(struct transaction *transaction, enum outcome outcome) {
    exchange_fail(transaction->exchange, outcome);
    transaction_stop_reading(transaction);
}

/* A client that has given up sends the same FIN as one that has only half-closed. It takes one write to draw
 * a reset from the former, and another to notice that. */
static void transaction_plan_probe(struct transaction *transaction) {
    if (transaction->probes < PROBES_MAX)
        transaction_set_timer(transaction, (uint64_t)FIRST_PROBE_MS << transaction->probes / 2);
}

void transaction_note_write(struct transaction *transaction) {
    if (transaction->client->state != CLIENT_HALF_CLOSED || transaction->reading != READING_DONE)
        return;
    transaction->probes = 0;
    timer_cancel(&transaction->timer);
    transaction_plan_probe(transaction);
}

static void on_timeout(struct timer *timer) {
    struct transaction *transaction = CONTAINER_OF(timer, struct transaction, timer);
    struct http1_connection *client = transaction->client;
    if (transaction->reading == READING_HEAD) {
        transaction_fail(transaction, OUTCOME_HEADER_TIMEOUT);
    } else if (client->state == CLIENT_GONE) {
        http1_close(client, false);
    } else if (!client->closed) {
        client_stream_probe(client->stream);
        transaction->probes++;
        transaction_plan_probe(transaction);
    }
}

void transaction_on_input_end(struct transaction *transaction) {
    struct http1_connection *client = transaction->client;
    exchange_input_ended(transaction->exchange);
    if (transaction->reading == READING_HEAD || transaction->reading == READING_BODY)
        transaction_fail(transaction, OUTCOME_REQUEST_CUT);
    bool complete = transaction->reading == READING_DONE;
    if (client->state == CLIENT_HALF_CLOSED) {
        if (complete)
            transaction_plan_probe(transaction);
    } else if (complete && skip_empty_lines(buffer_bytes(&client->unparsed)).len > 0) {
        transaction_set_timer(transaction,
                              MIN(ORPHAN_WAIT_MS, exchange_limits(transaction->exchange)->header_timeout));
        exchange_resume(transaction->exchange);
    } else {
        http1_close(client, false);
    }
}

bool transaction_begin(struct http1_connection *client, uint64_t offset, bool replayed) {
    struct transaction *transaction = malloc(sizeof *transaction);
    struct exchange *exchange = transaction ? exchange_new(client->stream, &http1_front, transaction) : NULL;
    if (!exchange) {
        free(transaction);
        http1_close(client, false);
        return false;
    }
    *transaction = (struct transaction){ .exchange = exchange,
                                         .progress = exchange_progress(exchange),
                                         .client = client,
                                         .timer.fire = on_timeout,
                                         .search.limit = (uint32_t)exchange_limits(exchange)->max_header_size,
                                         .offset = offset,
                                         .reading = READING_HEAD,
                                         .version = HTTP_11,
                                         .replayed = replayed };
    client->transaction = transaction;
    return true;
}

void transaction_end(struct http1_connection *client, enum outcome otherwise) {
    struct transaction *transaction = client->transaction;
    if (!transaction)
        return;
    client->transaction = NULL;
    timer_cancel(&transaction->timer);
    exchange_end(transaction->exchange, otherwise);
    free(transaction->continuation);
    free(transaction);
}

/* Whether a lost DAgent may have passed some of `rest`, which follows the request, into a tunnel. */
static bool transaction_repeats_tunnel(const struct transaction *transaction, struct bytes rest) {
    return transaction->offers_upgrade && rest.len > transaction->client->fresh_len;
}

static void transaction_continue(struct transaction *transaction, struct request *request) {
    struct continuation *continuation = transaction->continuation;
    transaction->continuation = NULL;
    transaction->reading = READING_DONE;
    exchange_continue(transaction->exchange, request, bytes_of(continuation->saved, continuation->saved_len),
                      transaction->sent);
    free(continuation);
}

static bool transaction_read_head(struct transaction *transaction, struct bytes *in) {
    LOCAL_FIELDS(fields);
    LOCAL_FIELDS(trailers);
    struct request request = { .fields = &fields };
    enum parse_result result = request_parse(in, &transaction->search, &request);
    if (result == PARSE_NEED_MORE) {
        transaction_set_timer(transaction, exchange_limits(transaction->exchange)->header_timeout);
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
    if (result <= PARSE_NEED_MORE && transaction->continuation && !body.last)
        result = PARSE_MALFORMED;
    if (result > PARSE_NEED_MORE) {
        exchange_refuse(transaction->exchange, &request, result);
        transaction_stop_reading(transaction);
        return true;
    }
    transaction->offers_upgrade = request.upgrade.len > 0;
    if (transaction->replayed)
        request.replay = transaction->client->may_repeat && !transaction_repeats_tunnel(transaction, *in)
                             ? REPLAY_IF_SAFE
                             : REPLAY_FORBIDDEN;
    if (transaction->continuation) {
        transaction_continue(transaction, &request);
        return false;
    }
    transaction->keep_alive = request.keep_alive;
    transaction->reading = body.last ? READING_DONE : READING_BODY;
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
            http1_close(client, true);
        transaction_end(client, OUTCOME_OK);
    }
    return result == PARSE_OK;
}

bool transaction_read(struct transaction *transaction, struct bytes *in) {
    struct continuation *continuation = transaction->continuation;
    if (continuation && continuation->to_skip > 0) {
        size_t skipped = MIN(continuation->to_skip, in->len);
        continuation->to_skip -= skipped;
        *in = bytes_after(*in, skipped);
    }
    switch (transaction->reading) {
    case READING_HEAD:
        return transaction_read_head(transaction, in);
    case READING_BODY:
        return transaction_read_body(transaction, in);
    case READING_DONE:
        if (transaction->progress->status == 0 && transaction_repeats_tunnel(transaction, *in))
            transaction_fail(transaction, OUTCOME_NOT_REPEATED);
        return false;
    default:
        *in = (struct bytes){ 0 };
        return false;
    }
}
