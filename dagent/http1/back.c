/* The back end for HTTP/1.1 servers: one request at a time on a pooled connection. */
#include <stdlib.h>

#include "dagent/http1/body_reader.h"
#include "dagent/http1/serializer.h"
#include "dagent/http1/unparsed.h"
#include "dagent/proxy/back.h"

struct upstream_attempt {
    struct exchange *exchange; /* NULL once it is stopped */
    struct upstream *upstream;
    struct buffer unparsed;
    struct buffer sent; /* all of the request so far, while it may be repeated */
    struct head_search search;
    struct body_reader reader;
    bool chunked, asked_upgrade, may_repeat, heard, has_head;
    bool is_private; /* the server may take the whole connection for this client's */
    bool reusable;   /* the response is complete, and nothing stands in the way of another request */
    bool reading;    /* on_data is on the stack, and frees the call if it is stopped meanwhile */
};

static const struct upstream_handler attempt_handler;

static void attempt_free(struct upstream_attempt *attempt) {
    buffer_free(&attempt->unparsed);
    buffer_free(&attempt->sent);
    free(attempt);
}

static struct upstream *attempt_open(struct upstream_attempt *attempt, enum upstream_reuse reuse) {
    const struct exchange *exchange = attempt->exchange;
    struct upstream_options request = { .backend = exchange->backend,
                                        .client = exchange->info.client,
                                        .reuse = reuse };
    return upstream_open(exchange->worker_context->backend_worker, &request, &attempt_handler, attempt);
}

static void attempt_forget_request(struct upstream_attempt *attempt) {
    attempt->may_repeat = false;
    buffer_free(&attempt->sent);
}

static bool attempt_write(struct upstream_attempt *attempt, struct serializer *out, const struct body *body) {
    serialize_body(out, body, attempt->chunked);
    bool composed = !out->failed;
    if (composed && out->count > 0)
        upstream_write(attempt->upstream, out->parts, out->count);
    for (size_t i = 0; composed && attempt->may_repeat && i < out->count; i++)
        if (attempt->exchange->bytes_in > RETRY_BODY_MAX || !buffer_append(&attempt->sent, out->parts[i]))
            attempt_forget_request(attempt);
    serializer_free(out);
    return composed;
}

/* The server closed a pooled connection just as a safe request went out on it (RFC 9112, 9.3.1). */
static bool attempt_repeat(struct upstream_attempt *attempt) {
    struct upstream *fresh = attempt->may_repeat ? attempt_open(attempt, REUSE_NEVER) : NULL;
    if (!fresh)
        return false;
    upstream_abort(attempt->upstream);
    attempt->upstream = fresh;
    attempt->heard = false;
    struct bytes request = buffer_bytes(&attempt->sent);
    upstream_write(fresh, &request, 1);
    attempt_forget_request(attempt);
    exchange_repeating(attempt->exchange);
    return true;
}

static void attempt_fail(struct upstream_attempt *attempt, enum outcome outcome) {
    if (outcome == OUTCOME_BAD_RESPONSE || !exchange_awaits_client(attempt->exchange))
        upstream_report(attempt->upstream, false);
    exchange_report_failure(attempt->exchange, upstream_server(attempt->upstream), outcome);
}

static void attempt_switch(struct upstream_attempt *attempt, const struct response *head, struct bytes rest) {
    if (!attempt->asked_upgrade || head->upgrade.len == 0) {
        attempt_fail(attempt, OUTCOME_BAD_RESPONSE);
        return;
    }
    struct upstream *upstream = attempt->upstream;
    attempt->upstream = NULL;
    upstream_report(upstream, true);
    exchange_switch(attempt->exchange, head, rest, upstream);
}

/* Each of the readers says whether there may be more to read in `in`. */
static bool attempt_read_body(struct upstream_attempt *attempt, struct bytes *in,
                              const struct response *head) {
    struct fields trailers;
    struct body body;
    enum parse_result result = body_read(&attempt->reader, in, &trailers, &body);
    if (result > PARSE_NEED_MORE) {
        attempt_fail(attempt, OUTCOME_BAD_RESPONSE);
        return false;
    }
    if (body.last && in->len > 0) { /* the server and we disagree about where the response ends */
        attempt->reusable = false;
        *in = (struct bytes){ 0 };
    }
    if (head || body.len > 0 || body.last)
        exchange_deliver(attempt->exchange, head, &body);
    return result == PARSE_OK;
}

static bool attempt_read_head(struct upstream_attempt *attempt, struct bytes *in) {
    struct fields fields;
    struct response head = { .fields = &fields };
    enum parse_result result = response_parse(in, &attempt->search, attempt->exchange->is_head, &head);
    if (result != PARSE_OK) {
        outcome_count(outcome_of_refusal(result));
        if (result != PARSE_NEED_MORE)
            attempt_fail(attempt, OUTCOME_BAD_RESPONSE);
        return false;
    }
    if (head.status == 408 &&
        attempt_repeat(attempt)) { /* some servers say this as they close an idle connection */
        *in = (struct bytes){ 0 };
        return false;
    }
    attempt_forget_request(attempt);
    if (head.status == 101) {
        attempt_switch(attempt, &head, *in);
        return false;
    }
    if (head.status < 200) {
        exchange_interim(attempt->exchange, &head);
        return true;
    }
    upstream_report(attempt->upstream, true);
    attempt->has_head = true;
    /* A server that answers early may never read the rest, which would then pass for a request. */
    attempt->reusable = head.keep_alive && attempt->exchange->request_done && !attempt->is_private;
    attempt->reader = body_reader_of(head.framing, head.length, attempt->search.limit);
    return attempt_read_body(attempt, in, &head);
}

static void attempt_read(struct upstream_attempt *attempt, struct bytes in) {
    bool has_memory = unparsed_join(&attempt->unparsed, &in);
    for (bool more = has_memory; more && attempt->exchange && in.len > 0;)
        more = attempt->has_head ? attempt_read_body(attempt, &in, NULL) : attempt_read_head(attempt, &in);
    if (attempt->exchange && !(has_memory && unparsed_keep(&attempt->unparsed, in)))
        exchange_fail(attempt->exchange, OUTCOME_NO_MEMORY);
}

static void on_data(void *owner, struct bytes data) {
    struct upstream_attempt *attempt = owner;
    if (attempt->exchange->response_done) {
        attempt->reusable = false;
        exchange_leave(attempt->exchange);
        return;
    }
    attempt->heard = attempt->reading = true;
    attempt_read(attempt, data);
    attempt->reading = false;
    if (!attempt->exchange)
        attempt_free(attempt);
}

static void on_end(void *owner, enum upstream_end end) {
    struct upstream_attempt *attempt = owner;
    struct exchange *exchange = attempt->exchange;
    bool stale = upstream_reused(attempt->upstream) && !attempt->heard;
    attempt->reusable = false;
    if (exchange->response_done) {
        exchange_leave(exchange);
    } else if (attempt->reader.phase == BODY_UNTIL_CLOSE && end == UPSTREAM_CLOSED) {
        struct body last;
        body_clear(&last, true);
        exchange->request_unwanted = true;
        exchange_deliver(exchange, NULL, &last);
    } else if (stale && attempt_repeat(attempt)) {
        return;
    } else if (stale || upstream_never_connected(end)) { /* no fault of the server, or counted already */
        exchange_report_failure(exchange, upstream_server(attempt->upstream), outcome_of_end(end));
    } else {
        attempt_fail(attempt, OUTCOME_BACKEND_CUT);
    }
}

static void on_connected(void *owner) {
    struct upstream_attempt *attempt = owner;
    exchange_connected(attempt->exchange, upstream_server(attempt->upstream));
}

static size_t on_room(void *owner) {
    struct exchange *exchange = ((struct upstream_attempt *)owner)->exchange;
    return exchange->front->room(exchange);
}

static void on_drained(void *owner) {
    exchange_drained(((struct upstream_attempt *)owner)->exchange);
}

static const struct upstream_handler attempt_handler = { .on_connected = on_connected,
                                                         .room = on_room,
                                                         .on_data = on_data,
                                                         .on_drained = on_drained,
                                                         .on_end = on_end };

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

static bool attempt_start(struct exchange *exchange, const struct request *request, const struct body *body) {
    struct upstream_attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return false;
    *attempt = (struct upstream_attempt){ .exchange = exchange,
                                          .search.limit = (uint32_t)exchange->listener->max_header_size,
                                          .chunked = request->framing == FRAMING_STREAM,
                                          .asked_upgrade = request->upgrade.len > 0,
                                          .is_private = request_logs_connection_in(request) };
    attempt->upstream = attempt_open(attempt, exchange->is_safe ? REUSE_ANY : REUSE_RECENT);
    if (attempt->upstream) {
        bool reused = upstream_reused(attempt->upstream);
        attempt->may_repeat = reused && exchange->is_safe;
        struct serializer out;
        serializer_init(&out);
        serialize_request(&out, request);
        if (attempt_write(attempt, &out, body)) {
            exchange->back_state = attempt;
            if (reused)
                on_connected(attempt);
            return true;
        }
    }
    upstream_abort(attempt->upstream);
    attempt_free(attempt);
    return false;
}

static bool attempt_send(struct exchange *exchange, const struct body *body) {
    struct serializer out;
    serializer_init(&out);
    return attempt_write(exchange->back_state, &out, body);
}

static bool attempt_congested(const struct exchange *exchange) {
    const struct upstream_attempt *attempt = exchange->back_state;
    return upstream_backlog(attempt->upstream) > 0;
}

static void attempt_resume(struct exchange *exchange) {
    struct upstream_attempt *attempt = exchange->back_state;
    upstream_pause(attempt->upstream, false);
}

static void attempt_time_out(struct exchange *exchange) {
    attempt_fail(exchange->back_state, OUTCOME_RESPONSE_TIMEOUT);
}

static void attempt_stop(struct exchange *exchange, bool deliver) {
    struct upstream_attempt *attempt = exchange->back_state;
    if (!attempt->upstream || !deliver)
        upstream_abort(attempt->upstream);
    else if (attempt->reusable && exchange->response_done)
        upstream_release(attempt->upstream);
    else /* a response that was broken off must not look delivered */
        upstream_close(attempt->upstream, !attempt->has_head || exchange->response_done);
    attempt->exchange = NULL;
    if (!attempt->reading)
        attempt_free(attempt);
}

const struct back http1_back = { .start = attempt_start,
                                 .send = attempt_send,
                                 .congested = attempt_congested,
                                 .resume = attempt_resume,
                                 .time_out = attempt_time_out,
                                 .stop = attempt_stop };
