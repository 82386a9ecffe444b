/* Writes what an exchange has for an HTTP/1.x client. */
#include "dagent/http1/front.h"
#include "dagent/tcp/relay.h"

/* What follows a complete response. */
static enum write_end transaction_after_response(struct transaction *transaction) {
    struct http1_connection *client = transaction->client;
    if (!transaction->keep_alive || transaction->reading == READING_FAILED)
        return WRITE_CLOSE;
    if (transaction->reading == READING_BODY || skip_empty_lines(buffer_bytes(&client->unparsed)).len > 0)
        return WRITE_MORE;
    return client->state == CLIENT_SENDING ? WRITE_REST : WRITE_CLOSE;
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

static void transaction_finish_response(struct transaction *transaction, struct serializer *out) {
    struct http1_connection *client = transaction->client;
    bool upload_goes_on = transaction->reading == READING_BODY && !transaction->progress->request_unwanted;
    if (transaction->reading == READING_BODY && !upload_goes_on)
        transaction->keep_alive = false;
    enum write_end then = upload_goes_on ? WRITE_MORE : transaction_after_response(transaction);
    if (upload_goes_on && !transaction->keep_alive)
        then = WRITE_SHUT;
    if (then == WRITE_REST) {
        buffer_free(&client->unparsed);
        http1_pause(client, false);
    }
    http1_write(client, out, then);
    if (!upload_goes_on)
        transaction_end(client, OUTCOME_OK);
    if (then == WRITE_MORE)
        http1_schedule_advance(client);
}

static void on_response(void *owner, const struct response *head, const struct body *body) {
    struct transaction *transaction = owner;
    struct serializer out;
    serializer_init(&out);
    if (head)
        transaction_serialize_head(transaction, &out, head);
    serialize_body(&out, body, transaction->chunked);
    transaction->sent += body->len;
    if (body->last) {
        transaction_finish_response(transaction, &out);
        return;
    }
    if (!out.failed && http1_checkpoint_write(transaction, out.parts, out.count))
        serializer_free(&out);
    else
        http1_write(transaction->client, &out, WRITE_MORE);
    transaction_note_write(transaction);
}

static void on_interim(void *owner, const struct response *head) {
    struct transaction *transaction = owner;
    if (transaction->version == HTTP_10) /* RFC 9110, 15.2 */
        return;
    struct serializer out;
    serializer_init(&out);
    serialize_response(&out, head, false, PERSIST_UNSAID);
    http1_write(transaction->client, &out, WRITE_MORE);
}

static void on_switch(void *owner, const struct response *head, struct bytes rest,
                      struct upstream *upstream) {
    struct transaction *transaction = owner;
    struct http1_connection *client = transaction->client;
    struct body first;
    body_clear(&first, false);
    body_add(&first, rest);
    struct serializer out;
    serializer_init(&out);
    serialize_response(&out, head, false, PERSIST_UNSAID);
    serialize_body(&out, &first, false);
    http1_write(client, &out, WRITE_MORE);
    struct bytes early = buffer_bytes(&client->unparsed);
    if (early.len > 0)
        upstream_write(upstream, &early, 1);
    const enum input_end *input_end = client->state == CLIENT_SENDING ? NULL : &client->input_end;
    if (!client->closed &&
        relay_take_over(client->stream, upstream, exchange_backend(transaction->exchange), input_end)) {
        http1_free(client);
        return;
    }
    upstream_abort(upstream);
    http1_close(client, false);
}

static size_t on_room(void *owner) {
    struct transaction *transaction = owner;
    return http1_room(transaction->client);
}

static void on_drained(void *owner) {
    struct transaction *transaction = owner;
    http1_schedule_advance(transaction->client);
}

static void on_cut(void *owner, enum reset_code code UNUSED) {
    struct transaction *transaction = owner;
    http1_close(transaction->client, false);
}

const struct front http1_front = { .room = on_room,
                                   .on_interim = on_interim,
                                   .on_response = on_response,
                                   .on_switch = on_switch,
                                   .on_drained = on_drained,
                                   .on_cut = on_cut };
