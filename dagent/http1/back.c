/* The back end for HTTP/1.1 servers: one request at a time on a pooled connection. */
#include <stdlib.h>

#include "dagent/http1/body_reader.h"
#include "dagent/http1/serializer.h"
#include "dagent/http1/unparsed.h"
#include "dagent/proxy/back.h"

struct call {
    struct exchange *exchange; /* NULL once it is stopped */
    struct upstream *upstream;
    struct buffer unparsed;
    struct buffer sent; /* all of the request so far, while it may be repeated */
    struct head_search search;
    struct body_reader reader;
    bool chunked, asked_upgrade, may_repeat, heard, has_head;
    bool personal; /* the server may take the whole connection for this client's */
    bool reusable; /* the response is complete, and nothing stands in the way of another request */
    bool reading;  /* on_data is on the stack, and frees the call if it is stopped meanwhile */
};

static const struct upstream_handler call_handler;

static void call_free(struct call *call) {
    buffer_free(&call->unparsed);
    buffer_free(&call->sent);
    free(call);
}

static struct upstream *call_open(struct call *call, enum upstream_reuse reuse) {
    const struct exchange *exchange = call->exchange;
    struct upstream_request request = { .backend = exchange->backend,
                                        .client = exchange->facts.client,
                                        .reuse = reuse };
    return upstream_open(exchange->surroundings->upstreams, &request, &call_handler, call);
}

static void call_forget_request(struct call *call) {
    call->may_repeat = false;
    buffer_free(&call->sent);
}

static bool call_write(struct call *call, struct composition *out, const struct body *body) {
    compose_body(out, body, call->chunked);
    bool composed = !out->failed;
    if (composed && out->count > 0)
        upstream_write(call->upstream, out->parts, out->count);
    for (size_t i = 0; composed && call->may_repeat && i < out->count; i++)
        if (call->exchange->bytes_in > RETRY_BODY_MAX || !buffer_append(&call->sent, out->parts[i]))
            call_forget_request(call);
    composition_free(out);
    return composed;
}

/* The server closed a pooled connection just as a safe request went out on it (RFC 9112, 9.3.1). */
static bool call_repeat(struct call *call) {
    struct upstream *fresh = call->may_repeat ? call_open(call, REUSE_NEVER) : NULL;
    if (!fresh)
        return false;
    upstream_abort(call->upstream);
    call->upstream = fresh;
    call->heard = false;
    struct bytes request = buffer_bytes(&call->sent);
    upstream_write(fresh, &request, 1);
    call_forget_request(call);
    exchange_repeating(call->exchange);
    return true;
}

static void call_blame(struct call *call, enum outcome outcome) {
    if (outcome == OUTCOME_BAD_RESPONSE || !exchange_awaits_client(call->exchange))
        upstream_report(call->upstream, false);
    exchange_blame(call->exchange, upstream_server(call->upstream), outcome);
}

static void call_switch(struct call *call, const struct response *head, struct bytes rest) {
    if (!call->asked_upgrade || head->upgrade.len == 0) {
        call_blame(call, OUTCOME_BAD_RESPONSE);
        return;
    }
    struct upstream *upstream = call->upstream;
    call->upstream = NULL;
    upstream_report(upstream, true);
    exchange_switch(call->exchange, head, rest, upstream);
}

/* Each of the readers says whether there may be more to read in `in`. */
static bool call_read_body(struct call *call, struct bytes *in, const struct response *head) {
    struct fields trailers;
    struct body body;
    enum parse_result result = body_read(&call->reader, in, &trailers, &body);
    if (result > PARSE_NEED_MORE) {
        call_blame(call, OUTCOME_BAD_RESPONSE);
        return false;
    }
    if (body.last && in->len > 0) { /* the server and we disagree about where the response ends */
        call->reusable = false;
        *in = (struct bytes){ 0 };
    }
    if (head || body.len > 0 || body.last)
        exchange_deliver(call->exchange, head, &body);
    return result == PARSE_OK;
}

static bool call_read_head(struct call *call, struct bytes *in) {
    struct fields fields;
    struct response head = { .fields = &fields };
    enum parse_result result = response_parse(in, &call->search, call->exchange->is_head, &head);
    if (result != PARSE_OK) {
        outcome_count(outcome_of_refusal(result));
        if (result != PARSE_NEED_MORE)
            call_blame(call, OUTCOME_BAD_RESPONSE);
        return false;
    }
    if (head.status == 408 &&
        call_repeat(call)) { /* some servers say this as they close an idle connection */
        *in = (struct bytes){ 0 };
        return false;
    }
    call_forget_request(call);
    if (head.status == 101) {
        call_switch(call, &head, *in);
        return false;
    }
    if (head.status < 200) {
        exchange_interim(call->exchange, &head);
        return true;
    }
    upstream_report(call->upstream, true);
    call->has_head = true;
    /* A server that answers early may never read the rest, which would then pass for a request. */
    call->reusable = head.keep_alive && call->exchange->request_done && !call->personal;
    call->reader = body_reader_of(head.framing, head.length, call->search.limit);
    return call_read_body(call, in, &head);
}

static void call_read(struct call *call, struct bytes in) {
    bool has_memory = unparsed_join(&call->unparsed, &in);
    for (bool more = has_memory; more && call->exchange && in.len > 0;)
        more = call->has_head ? call_read_body(call, &in, NULL) : call_read_head(call, &in);
    if (call->exchange && !(has_memory && unparsed_keep(&call->unparsed, in)))
        exchange_fail(call->exchange, OUTCOME_NO_MEMORY);
}

static void on_data(void *owner, struct bytes data) {
    struct call *call = owner;
    if (call->exchange->response_done) {
        call->reusable = false;
        exchange_leave(call->exchange);
        return;
    }
    call->heard = call->reading = true;
    call_read(call, data);
    call->reading = false;
    if (!call->exchange)
        call_free(call);
}

static void on_end(void *owner, enum upstream_end end) {
    struct call *call = owner;
    struct exchange *exchange = call->exchange;
    bool stale = upstream_reused(call->upstream) && !call->heard;
    call->reusable = false;
    if (exchange->response_done) {
        exchange_leave(exchange);
    } else if (call->reader.phase == BODY_UNTIL_CLOSE && end == UPSTREAM_CLOSED) {
        struct body last;
        body_clear(&last, true);
        exchange->request_unwanted = true;
        exchange_deliver(exchange, NULL, &last);
    } else if (stale && call_repeat(call)) {
        return;
    } else if (stale || upstream_never_connected(end)) { /* no fault of the server, or counted already */
        exchange_blame(exchange, upstream_server(call->upstream), outcome_of_end(end));
    } else {
        call_blame(call, OUTCOME_BACKEND_CUT);
    }
}

static void on_connected(void *owner) {
    struct call *call = owner;
    exchange_connected(call->exchange, upstream_server(call->upstream));
}

static size_t on_room(void *owner) {
    struct exchange *exchange = ((struct call *)owner)->exchange;
    return exchange->front->room(exchange);
}

static void on_drained(void *owner) {
    exchange_drained(((struct call *)owner)->exchange);
}

static const struct upstream_handler call_handler = { .on_connected = on_connected,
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

static bool call_start(struct exchange *exchange, const struct request *request, const struct body *body) {
    struct call *call = malloc(sizeof *call);
    if (!call)
        return false;
    *call = (struct call){ .exchange = exchange,
                           .search.limit = (uint32_t)exchange->listener->max_header_size,
                           .chunked = request->framing == FRAMING_STREAM,
                           .asked_upgrade = request->upgrade.len > 0,
                           .personal = request_logs_connection_in(request) };
    call->upstream = call_open(call, exchange->is_safe ? REUSE_ANY : REUSE_RECENT);
    if (call->upstream) {
        bool reused = upstream_reused(call->upstream);
        call->may_repeat = reused && exchange->is_safe;
        struct composition out;
        composition_init(&out);
        compose_request(&out, request);
        if (call_write(call, &out, body)) {
            exchange->back_state = call;
            if (reused)
                on_connected(call);
            return true;
        }
    }
    upstream_abort(call->upstream);
    call_free(call);
    return false;
}

static bool call_send(struct exchange *exchange, const struct body *body) {
    struct composition out;
    composition_init(&out);
    return call_write(exchange->back_state, &out, body);
}

static bool call_congested(const struct exchange *exchange) {
    const struct call *call = exchange->back_state;
    return upstream_backlog(call->upstream) > 0;
}

static void call_resume(struct exchange *exchange) {
    struct call *call = exchange->back_state;
    upstream_pause(call->upstream, false);
}

static void call_time_out(struct exchange *exchange) {
    call_blame(exchange->back_state, OUTCOME_RESPONSE_TIMEOUT);
}

static void call_stop(struct exchange *exchange, bool deliver) {
    struct call *call = exchange->back_state;
    if (!call->upstream || !deliver)
        upstream_abort(call->upstream);
    else if (call->reusable && exchange->response_done)
        upstream_release(call->upstream);
    else /* a response that was broken off must not look delivered */
        upstream_close(call->upstream, !call->has_head || exchange->response_done);
    call->exchange = NULL;
    if (!call->reading)
        call_free(call);
}

const struct back http1_back = { .start = call_start,
                                 .send = call_send,
                                 .congested = call_congested,
                                 .resume = call_resume,
                                 .time_out = call_time_out,
                                 .stop = call_stop };
