/* The back end for HTTP/1.1 servers: one request at a time on a pooled connection. */
#include <stdlib.h>

#include "dagent/http1/body_reader.h"
#include "dagent/http1/serializer.h"
#include "dagent/http1/unparsed.h"
#include "dagent/proxy/back.h"

enum attempt_state {
    AWAITING_HEAD,
    AWAITING_REQUEST_END, /* a 101 has come, but the tunnel begins only after the request's body */
    RECEIVING_BODY,
    RECEIVED,
    FAILED,
};

struct attempt {
    struct exchange *exchange; /* NULL once it is stopped */
    struct upstream *upstream;
    struct scheduler *scheduler;
    struct buffer unparsed;
    struct head_search search;
    struct body_reader reader;
    struct deferred read_again;
    enum attempt_state state;
    bool is_head, chunked, asked_upgrade, request_sent, heard;
    bool is_private; /* the server may take the whole connection for this client's */
    bool reusable;   /* nothing stands in the way of another request, once the response is complete */
    bool reading;    /* attempt_read is on the stack, and frees the attempt if it is stopped meanwhile */
};

static void attempt_free(struct attempt *attempt) {
    deferred_cancel(&attempt->read_again);
    buffer_free(&attempt->unparsed);
    free(attempt);
}

static void attempt_fail(struct attempt *attempt, enum fault fault, enum parse_result refusal) {
    attempt->state = FAILED;
    struct failure failure = { .fault = refusal == PARSE_NO_MEMORY ? FAULT_NO_MEMORY : fault,
                               .sent = true,
                               .heard = attempt->heard,
                               .reused = upstream_reused(attempt->upstream),
                               .refusal = refusal };
    exchange_attempt_failed(attempt->exchange, attempt->upstream, &failure);
}

/* Each of the readers says whether there may be more to read in `in`. */
static bool attempt_read_body(struct attempt *attempt, struct bytes *in, struct response *head) {
    LOCAL_FIELDS(trailers);
    struct body body;
    enum parse_result result = body_read(&attempt->reader, in, &trailers, &body);
    if (result > PARSE_NEED_MORE) {
        attempt_fail(attempt, FAULT_MALFORMED, result);
        return false;
    }
    if (body.last) {
        attempt->state = RECEIVED;
        attempt->reusable &= in->len == 0; /* or the server and we disagree about where the response ends */
        *in = (struct bytes){ 0 };
    }
    if (head || body.len > 0 || body.last)
        exchange_deliver(attempt->exchange, head, &body);
    return result == PARSE_OK;
}

static bool attempt_read_head(struct attempt *attempt, struct bytes *in) {
    LOCAL_FIELDS(fields);
    struct response head = { .fields = &fields };
    struct bytes before = *in;
    enum parse_result result = response_parse(in, &attempt->search, attempt->is_head, &head);
    if (result == PARSE_OK && head.status == 101 && !attempt->asked_upgrade)
        result = PARSE_BAD_UPGRADE;
    if (result > PARSE_NEED_MORE)
        attempt_fail(attempt, FAULT_MALFORMED, result);
    if (result != PARSE_OK)
        return false;
    if (head.status < 200 && head.status != 101) {
        exchange_interim(attempt->exchange, &head);
        return true;
    }
    if (head.status == 101 && !attempt->request_sent) {
        *in = before;
        attempt->state = AWAITING_REQUEST_END;
        upstream_pause(attempt->upstream, true);
        return false;
    }
    if (!exchange_answered(attempt->exchange, attempt->upstream, head.status)) {
        attempt->state = FAILED;
        return false;
    }
    if (head.status == 101) {
        struct upstream *upstream = attempt->upstream;
        attempt->upstream = NULL;
        exchange_switch(attempt->exchange, &head, *in, upstream);
        return false;
    }
    attempt->state = RECEIVING_BODY;
    /* A server that answers early may never read the rest, which would then pass for a request. */
    attempt->reusable = head.keep_alive && attempt->request_sent && !attempt->is_private;
    attempt->reader = body_reader_of(head.framing, head.length, attempt->search.limit, FROM_SERVER);
    return attempt_read_body(attempt, in, &head);
}

static void attempt_read(struct attempt *attempt, struct bytes in) {
    attempt->heard = attempt->reading = true;
    bool has_memory = unparsed_join(&attempt->unparsed, &in);
    for (bool more = has_memory; more && attempt->exchange && in.len > 0;)
        more = attempt->state == RECEIVING_BODY ? attempt_read_body(attempt, &in, NULL)
                                                : attempt_read_head(attempt, &in);
    attempt->reading = false;
    if (!attempt->exchange)
        attempt_free(attempt);
    else if (attempt->state != FAILED && !(has_memory && unparsed_keep(&attempt->unparsed, in)))
        attempt_fail(attempt, FAULT_NO_MEMORY, PARSE_OK);
}

static void on_read_again(struct deferred *deferred) {
    struct attempt *attempt = CONTAINER_OF(deferred, struct attempt, read_again);
    if (attempt->state == AWAITING_REQUEST_END)
        attempt_read(attempt, (struct bytes){ 0 });
}

static void on_data(void *owner, struct bytes data) {
    struct attempt *attempt = owner;
    if (attempt->state == RECEIVED) {
        attempt->reusable = false;
        exchange_server_done(attempt->exchange);
    } else if (attempt->state != FAILED) {
        attempt_read(attempt, data);
    }
}

static void on_end(void *owner, enum upstream_end end) {
    struct attempt *attempt = owner;
    attempt->reusable = false;
    if (attempt->state == RECEIVED) {
        exchange_server_done(attempt->exchange);
    } else if (attempt->state == RECEIVING_BODY && attempt->reader.phase == BODY_UNTIL_CLOSE &&
               end == UPSTREAM_CLOSED) {
        struct body last;
        body_clear(&last, true);
        attempt->state = RECEIVED;
        exchange_server_closing(attempt->exchange);
        exchange_deliver(attempt->exchange, NULL, &last);
    } else if (attempt->state != FAILED) {
        attempt_fail(attempt, fault_of_end(end), PARSE_OK);
    }
}

static void on_connected(void *owner) {
    struct attempt *attempt = owner;
    exchange_connected(attempt->exchange, attempt->upstream);
}

static size_t on_room(void *owner) {
    struct attempt *attempt = owner;
    return attempt->state == FAILED ? 0 : exchange_room(attempt->exchange);
}

static void on_drained(void *owner) {
    struct attempt *attempt = owner;
    if (attempt->state != FAILED)
        exchange_drained(attempt->exchange);
}

/* These schemes log in the connection, not the request (RFC 9110, 3.3), and its next user would inherit that.
 */
static bool request_logs_connection_in(const struct request *request) {
    const struct fields *fields = request->fields;
    for (const struct field *field = fields->items; field < fields->items + fields->count; field++)
        if ((text_same(field->name, BYTES_LITERAL("authorization")) ||
             text_same(field->name, BYTES_LITERAL("proxy-authorization"))) &&
            (text_starts_with(field->value, BYTES_LITERAL("ntlm")) ||
             text_starts_with(field->value, BYTES_LITERAL("negotiate"))))
            return true;
    return false;
}

static bool attempt_write(struct attempt *attempt, struct serializer *out, const struct body *body) {
    serialize_body(out, body, attempt->chunked);
    bool serialized = !out->failed;
    if (serialized && out->count > 0)
        upstream_write(attempt->upstream, out->parts, out->count);
    serializer_free(out);
    attempt->request_sent = serialized && body->last;
    if (attempt->request_sent && attempt->state == AWAITING_REQUEST_END)
        deferred_schedule(attempt->scheduler, &attempt->read_again);
    return serialized;
}

static void *back_start(struct exchange *exchange, const struct attempt_options *options,
                        const struct request *request, const struct body *body) {
    static const struct upstream_handler handler = { .on_connected = on_connected,
                                                     .room = on_room,
                                                     .on_data = on_data,
                                                     .on_drained = on_drained,
                                                     .on_end = on_end };
    struct attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return NULL;
    *attempt = (struct attempt){ .exchange = exchange,
                                 .scheduler = options->worker_context->scheduler,
                                 .search.limit = (uint32_t)options->head_limit,
                                 .read_again.run = on_read_again,
                                 .is_head = method_is_head(request->method),
                                 .chunked = request->framing == FRAMING_STREAM,
                                 .asked_upgrade = request->upgrade.len > 0,
                                 .is_private = request_logs_connection_in(request) };
    attempt->upstream =
        upstream_open(options->worker_context->backend_worker, &options->upstream, &handler, attempt);
    if (attempt->upstream) {
        struct serializer out;
        serializer_init(&out);
        serialize_request(&out, request);
        if (attempt_write(attempt, &out, body)) {
            if (upstream_reused(attempt->upstream))
                on_connected(attempt);
            return attempt;
        }
    }
    upstream_abort(attempt->upstream);
    attempt_free(attempt);
    return NULL;
}

static bool back_send(void *attempt, const struct body *body) {
    struct serializer out;
    serializer_init(&out);
    return attempt_write(attempt, &out, body);
}

static bool back_congested(const void *state) {
    const struct attempt *attempt = state;
    return upstream_backlog(attempt->upstream) > 0;
}

static size_t back_undelivered(const void *state) {
    const struct attempt *attempt = state;
    return upstream_undelivered(attempt->upstream);
}

static void back_resume(void *state) {
    struct attempt *attempt = state;
    if (attempt->state != AWAITING_REQUEST_END)
        upstream_pause(attempt->upstream, false);
}

static void back_time_out(void *attempt) {
    attempt_fail(attempt, FAULT_TIMEOUT, PARSE_OK);
}

static void back_stop(void *state, bool deliver) {
    struct attempt *attempt = state;
    if (!attempt->upstream || !deliver)
        upstream_abort(attempt->upstream);
    else if (attempt->state == RECEIVED && attempt->reusable)
        upstream_release(attempt->upstream);
    else /* a response that was broken off must not look delivered */
        upstream_close(attempt->upstream, attempt->state != RECEIVING_BODY);
    attempt->exchange = NULL;
    if (!attempt->reading)
        attempt_free(attempt);
}

const struct back http1_back = { .start = back_start,
                                 .send = back_send,
                                 .congested = back_congested,
                                 .undelivered = back_undelivered,
                                 .resume = back_resume,
                                 .time_out = back_time_out,
                                 .stop = back_stop };
