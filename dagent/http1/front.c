/* A connection of an HTTP/1.0 or 1.1 client: reads what it can, and says when it is at rest. */
#include "dagent/http1/front.h"

#include <stdlib.h>

#include "dagent/http1/unparsed.h"
#include "dagent/session/protocols.h"

enum {
    WAITING_INPUT_MAX = 16 * 1024, /* with more pipelined input than this, the client gets no credit */
    READ_MIN = 16 * 1024,          /* passing the client's room a little costs less than smaller reads */
};

size_t http1_room(struct http1_connection *client) {
    size_t room = client->state == CLIENT_GONE ? READ_MIN : client_stream_room(client->stream);
    return room > 0 ? MAX(room, READ_MIN) : 0;
}

void http1_pause(struct http1_connection *client, bool paused) {
    if (client->paused != paused)
        client_stream_pause(client->stream, paused);
    client->paused = paused;
}

void http1_schedule_advance(struct http1_connection *client) {
    deferred_schedule(client_stream_context(client->stream)->scheduler, &client->advance);
}

void http1_free(struct http1_connection *client) {
    transaction_end(client, client->state == CLIENT_GONE ? OUTCOME_CLIENT_LEFT : OUTCOME_PROXY_CUT);
    deferred_cancel(&client->advance);
    buffer_free(&client->unparsed);
    free(client);
}

void http1_close(struct http1_connection *client, bool clean) {
    if (!client->closed)
        client_stream_finish(client->stream, clean);
    client->closed = true;
}

static void http1_write_parts(struct http1_connection *client, const struct bytes *parts, size_t count,
                              enum write_end then) {
    client_stream_write(client->stream, parts, count, then);
    if (then == WRITE_REST) {
        client->received = 0;
        client->may_repeat = true;
    }
}

void http1_write(struct http1_connection *client, struct serializer *out, enum write_end then) {
    if (out->failed)
        http1_close(client, false);
    else if (!client->closed)
        http1_write_parts(client, out->parts, out->count, then);
    client->closed = client->closed || then == WRITE_CLOSE;
    serializer_free(out);
}

static bool http1_read(struct http1_connection *client, struct bytes *in) {
    if (client->transaction)
        return transaction_read(client->transaction, in);
    *in = skip_empty_lines(*in);
    /* A client that does not read its responses gets no more of them, not even error pages. */
    return in->len > 0 && http1_room(client) > 0 &&
           transaction_begin(client, client->received - in->len, in->len > client->fresh_len);
}

/* Decides what to wait for, once all that can be read has been. */
static void http1_update(struct http1_connection *client) {
    struct transaction *transaction = client->transaction;
    size_t waiting = buffer_len(&client->unparsed);
    if (transaction && transaction->reading == READING_BODY)
        http1_pause(client, exchange_congested(transaction->exchange));
    else
        http1_pause(client,
                    waiting > WAITING_INPUT_MAX && !(transaction && transaction->reading == READING_HEAD));
    if (!transaction && waiting == 0) {
        if (client->state == CLIENT_SENDING)
            http1_write_parts(client, NULL, 0, WRITE_REST);
        else
            http1_close(client, client->state == CLIENT_HALF_CLOSED);
    } else if (transaction && transaction->reading == READING_BODY && transaction->progress->response_done &&
               transaction->progress->request_unwanted) {
        http1_close(client, true);
    } else if (transaction && client->state != CLIENT_SENDING) {
        transaction_on_input_end(transaction);
    }
}

static void http1_advance(struct http1_connection *client, struct bytes in) {
    if (client->closed)
        return;
    bool has_memory = unparsed_join(&client->unparsed, &in);
    while (has_memory && !client->closed && http1_read(client, &in))
        ;
    if (!has_memory || !unparsed_keep(&client->unparsed, in))
        http1_close(client, false);
    if (!client->closed)
        http1_update(client);
}

static void on_advance(struct deferred *deferred) {
    struct http1_connection *client = CONTAINER_OF(deferred, struct http1_connection, advance);
    if (client->transaction || buffer_len(&client->unparsed) > 0)
        http1_advance(client, (struct bytes){ 0 });
}

static void on_data(void *state, struct bytes plaintext, bool replayed) {
    struct http1_connection *client = state;
    client->received += plaintext.len;
    client->fresh_len = replayed ? 0 : client->fresh_len + plaintext.len;
    http1_advance(client, plaintext);
}

static void on_input_end(void *state, enum input_end end) {
    struct http1_connection *client = state;
    client->state = end == INPUT_CUT ? CLIENT_GONE : CLIENT_HALF_CLOSED;
    client->input_end = end;
    if (client->transaction && client->transaction->reading == READING_DONE)
        timer_cancel(&client->transaction->timer); /* it was for the next probe */
    http1_advance(client, (struct bytes){ 0 });
}

static size_t backlog(void *state) {
    const struct http1_connection *client = state;
    const struct transaction *transaction = client->transaction;
    bool uploading = transaction && transaction->reading == READING_BODY;
    return buffer_len(&client->unparsed) + (uploading ? exchange_undelivered(transaction->exchange) : 0);
}

static void on_room(void *state) {
    struct http1_connection *client = state;
    if (client->transaction)
        exchange_resume(client->transaction->exchange);
    else
        http1_schedule_advance(client);
}

static bool suspend(void *state, enum move_reason reason) {
    struct http1_connection *client = state;
    struct transaction *transaction = client->transaction;
    /* A pipelined request would move too, and be taken for one that may have run. */
    if (reason != MOVE_DRAIN || !transaction || client->closed || client->state != CLIENT_SENDING ||
        buffer_len(&client->unparsed) > 0 || !exchange_download_should_move(transaction->exchange) ||
        !http1_checkpoint_write(transaction, NULL, 0))
        return false;
    client->closed = true;
    transaction_end(client, OUTCOME_MOVED);
    return true;
}

static void on_close(void *state) {
    http1_free(state);
}

static struct http1_connection *http1_new(struct client_stream *stream) {
    struct http1_connection *client = malloc(sizeof *client);
    if (client)
        *client = (struct http1_connection){ .stream = stream, .advance.run = on_advance };
    return client;
}

static const struct protocol http1 = { .on_data = on_data,
                                       .on_input_end = on_input_end,
                                       .on_room = on_room,
                                       .backlog = backlog,
                                       .suspend = suspend,
                                       .on_close = on_close };

bool http1_serve(struct client_stream *stream) {
    const struct checkpoint *checkpoint = client_stream_checkpoint(stream);
    struct http1_connection *client = http1_new(stream);
    if (!client)
        return false;
    client->may_repeat = checkpoint->may_repeat;
    client_stream_serve(stream, &http1, client);
    if (checkpoint->state.len > 0 && !http1_checkpoint_load(client, checkpoint->state))
        http1_close(client, false);
    return true;
}

void http1_answer_lost_request(struct client_stream *stream) {
    struct http1_connection *client = http1_new(stream);
    if (!client) {
        client_stream_finish(stream, false);
        return;
    }
    client_stream_serve(stream, &http1, client);
    if (transaction_begin(client, 0, true))
        exchange_fail_now(client->transaction->exchange, OUTCOME_NOT_REPEATED);
}
