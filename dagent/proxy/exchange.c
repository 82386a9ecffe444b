#include "dagent/proxy/back.h"

#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"
#include "common/config/routing.h"
#include "dagent/http1/serializer.h"
#include "dagent/proxy/forwarding.h"
#include "dagent/proxy/request_log.h"

enum { INTERIMS_MAX = 32 }; /* no flow control covers them in HTTP/2; further ones are dropped */

DEFINE_LIMIT_COUNTER(too_many_interims, "interim_responses")
DEFINE_COUNTER(repeats, "cssl_request_retries_total", "",
               "Safe requests sent again because a reused backend connection had closed.")

static void exchange_stop_back(struct exchange *exchange, bool deliver) {
    const struct back *back = exchange->back;
    exchange->back = NULL;
    timer_cancel(&exchange->response_timer);
    if (back)
        back->stop(exchange, deliver);
}

/* The timer runs only while it is the server that everyone waits for, and starts afresh with any progress. */
static void exchange_watch_server(struct exchange *exchange) {
    bool waiting = exchange->connected && exchange->back && exchange->status == 0 &&
                   (exchange->request_done || exchange->awaits_continue || exchange_congested(exchange));
    if (waiting)
        timer_set(exchange->worker_context->scheduler, &exchange->response_timer,
                  exchange->backend->response_timeout);
    else
        timer_cancel(&exchange->response_timer);
}

static void on_response_timeout(struct timer *timer) {
    struct exchange *exchange = CONTAINER_OF(timer, struct exchange, response_timer);
    exchange->back->time_out(exchange);
}

/* The page holds nothing that the client sent. */
static void exchange_send_page(struct exchange *exchange) {
    const struct outcome_info *outcome = &outcomes[exchange->outcome];
    const char *reason = status_reason(outcome->status);
    char text[256];
    int len = snprintf(text, sizeof text, "%u %s\n%s\n", outcome->status, reason, outcome->text);
    struct fields fields;
    fields.items[0] =
        (struct field){ BYTES_LITERAL("Content-Type"), BYTES_LITERAL("text/plain"), FIELD_PLAIN };
    fields.items[1] =
        (struct field){ BYTES_LITERAL("Cache-Control"), BYTES_LITERAL("no-store"), FIELD_PLAIN };
    fields.count = 2;
    struct response head = { .status = outcome->status,
                             .reason = bytes_of_text(reason),
                             .framing = exchange->is_head ? FRAMING_NONE : FRAMING_LENGTH,
                             .length = MIN((size_t)len, sizeof text - 1),
                             .fields = &fields };
    struct body body;
    body_clear(&body, true);
    if (!exchange->is_head)
        body_add(&body, bytes_of(text, head.length));
    exchange_deliver(exchange, &head, &body);
}

static void on_failure(struct deferred *deferred) {
    struct exchange *exchange = CONTAINER_OF(deferred, struct exchange, failure);
    if (exchange->status == 0)
        exchange_send_page(exchange);
    else
        exchange->front->on_cut(exchange);
}

const struct config_listener *listener_limits(const struct config_listener *listener) {
    static const struct config_listener removed = { .header_timeout = 5000,
                                                    .idle_timeout = 5000,
                                                    .stream_timeout = 5000,
                                                    .max_header_size = 64 * KIB,
                                                    .max_streams = 100 };
    return listener ? listener : &removed;
}

void exchange_init(struct exchange *exchange, struct client_stream *stream, const struct front *front) {
    struct worker_context *worker_context = client_stream_context(stream);
    *exchange = (struct exchange){ .front = front,
                                   .worker_context = worker_context,
                                   .config = config_ref(worker_context->config),
                                   .response_timer.fire = on_response_timeout,
                                   .failure.run = on_failure,
                                   .started_us = clock_monotonic_us(),
                                   .version = HTTP_11 };
    client_stream_info(stream, &exchange->info);
    const struct config_listener *listener =
        routing_listener(exchange->config, exchange->info.session.listener);
    exchange->listener = listener && listener->mode == MODE_HTTP ? listener : NULL;
}

void exchange_end(struct exchange *exchange, enum outcome otherwise) {
    if (exchange->outcome == OUTCOME_OK && !exchange->response_done)
        exchange->outcome = otherwise;
    exchange_stop_back(exchange, exchange->request_done && exchange->outcome != OUTCOME_CANCELLED);
    deferred_cancel(&exchange->failure);
    request_log_close(exchange);
    config_unref(exchange->config);
}

void exchange_fail(struct exchange *exchange, enum outcome outcome) {
    exchange_stop_back(exchange, false);
    exchange->request_unwanted = true;
    if (exchange->outcome != OUTCOME_OK)
        return;
    exchange->outcome = outcome;
    outcome_count(outcome);
    if (!exchange->response_done)
        deferred_schedule(exchange->worker_context->scheduler, &exchange->failure);
}

void exchange_fail_now(struct exchange *exchange, enum outcome outcome) {
    exchange_fail(exchange, outcome);
    deferred_cancel(&exchange->failure);
    if (!exchange->response_done)
        on_failure(&exchange->failure);
}

void exchange_report_failure(struct exchange *exchange, const char *server, enum outcome outcome) {
    log_warning(LOG_CONN "backend %s, server %s: %s", exchange->info.number, exchange->backend->name,
                *server ? server : "none", outcomes[outcome].text);
    request_log_note_server(exchange, server);
    exchange_fail(exchange, outcome);
}

static void exchange_note_request(struct exchange *exchange, const struct request *request) {
    exchange->version = request->version;
    exchange->is_head = method_is_head(request->method);
    exchange->is_safe = method_is_safe(request->method);
    request_log_note_request(exchange, request);
}

static void exchange_note_body(struct exchange *exchange, const struct body *body) {
    exchange->bytes_in += body->len;
    exchange->request_done = body->last;
    exchange->awaits_continue = exchange->awaits_continue && body->len == 0 && !body->last;
}

void exchange_refuse(struct exchange *exchange, const struct request *request, enum outcome outcome) {
    exchange_note_request(exchange, request);
    exchange_fail(exchange, outcome);
}

static enum outcome exchange_route(struct exchange *exchange, const struct request *request) {
    const struct msg_session *session = &exchange->info.session;
    struct route_query query = { session->sni, authority_host(request->authority), session->alpn };
    if (!exchange->listener)
        return OUTCOME_LISTENER_GONE;
    if (!routing_host_allowed(exchange->config, exchange->listener, &query, session->client_sha256.len > 0))
        return OUTCOME_MISDIRECTED;
    exchange->backend = routing_backend(exchange->config, exchange->listener, &query);
    return exchange->backend ? OUTCOME_OK : OUTCOME_NO_ROUTE;
}

/* Under one name's policy, a client may ask for a host that has none. That host's backend never agreed to the
 * CA, and may also serve names for which it believes the identity fields. */
static bool exchange_leaves_policy(const struct exchange *exchange, const struct request *request) {
    const struct msg_session *session = &exchange->info.session;
    struct bytes host = authority_host(request->authority);
    struct route_query home = { session->sni, session->sni, session->alpn };
    return routing_client_policy(exchange->config, exchange->listener, host)->auth == CLIENT_AUTH_NONE &&
           routing_backend(exchange->config, exchange->listener, &home) != exchange->backend;
}

static enum outcome exchange_forward(struct exchange *exchange, const struct request *request,
                                     const struct body *body) {
    const struct connection_info *info = &exchange->info;
    const struct config_listener *listener = exchange->listener;
    bool trusted = config_networks_contain(&listener->trust_forwarded, &info->client);
    bool asked =
        routing_client_policy(exchange->config, listener, info->session.sni)->auth != CLIENT_AUTH_NONE;
    struct connection_info anonymous;
    if ((asked || info->session.client_sha256.len > 0) && exchange_leaves_policy(exchange, request)) {
        anonymous = *info;
        anonymous.session.client_sha256 = (struct bytes){ 0 };
        info = &anonymous;
        asked = false;
    }
    const struct back *back = exchange->backend->protocol == BACKEND_HTTP2 ? &http2_back : &http1_back;
    struct forwarding forwarding;
    if (forwarding_amend(&forwarding, request->fields, info, trusted, asked) &&
        back->start(exchange, request, body))
        exchange->back = back;
    forwarding_free(&forwarding);
    exchange_watch_server(exchange);
    return exchange->back ? OUTCOME_OK : OUTCOME_NO_MEMORY;
}

/* HTTP/1.0 may name no host, but the backend needs one. `text` is where it is kept. */
static void request_modernise(struct request *request, const struct connection_info *info,
                              struct address_text *text) {
    for (size_t i = 0; i < request->fields->count; i++)
        if (request->fields->items[i].kind == FIELD_EXPECT) /* RFC 9110, 10.1.1 */
            request->fields->items[i].kind = FIELD_HOP;
    if (request->authority.len > 0)
        return;
    *text = ip_port_format(&info->local);
    bool named = authority_host(info->session.sni).len > 0;
    request->authority = named ? info->session.sni : bytes_of_text(text->text);
}

/* An absolute target with an empty path means "/" (RFC 9112, 3.2.1). False without memory. */
static bool request_root_target(struct request *request, struct buffer *text) {
    if (request->target.len > 0 && request->target.at[0] != '?')
        return true;
    if (!buffer_append(text, BYTES_LITERAL("/")) || !buffer_append(text, request->target))
        return false;
    request->target = buffer_bytes(text);
    return true;
}

void exchange_start(struct exchange *exchange, struct request *request, const struct body *body) {
    struct address_text authority;
    struct buffer target = { 0 };
    if (request->version == HTTP_10)
        request_modernise(request, &exchange->info, &authority);
    enum outcome outcome =
        request_root_target(request, &target) ? exchange_route(exchange, request) : OUTCOME_NO_MEMORY;
    exchange->awaits_continue = request->expects_continue;
    exchange_note_request(exchange, request);
    exchange_note_body(exchange, body);
    if (outcome == OUTCOME_OK)
        outcome = exchange_forward(exchange, request, body);
    if (outcome != OUTCOME_OK)
        exchange_fail(exchange, outcome);
    buffer_free(&target);
}

void exchange_send(struct exchange *exchange, const struct body *body) {
    if (body->len == 0 && !body->last)
        return;
    exchange_note_body(exchange, body);
    if (exchange->back && !exchange->back->send(exchange, body))
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
    exchange_watch_server(exchange);
}

bool exchange_congested(const struct exchange *exchange) {
    return exchange->back && exchange->back->congested(exchange);
}

void exchange_resume(struct exchange *exchange) {
    if (exchange->back)
        exchange->back->resume(exchange);
}

void exchange_connected(struct exchange *exchange, const char *server) {
    exchange->connected = true;
    request_log_note_server(exchange, server);
    exchange_watch_server(exchange);
}

void exchange_repeating(struct exchange *exchange) {
    metric_add(&repeats, 1);
    exchange->connected = false;
    exchange_watch_server(exchange);
}

bool exchange_awaits_client(const struct exchange *exchange) {
    return !exchange->request_done && !exchange_congested(exchange);
}

void exchange_drained(struct exchange *exchange) {
    exchange_watch_server(exchange);
    exchange->front->on_drained(exchange);
}

void exchange_interim(struct exchange *exchange, const struct response *head) {
    if (head->status == 100 && exchange->awaits_continue) {
        exchange->awaits_continue = false;
        exchange_watch_server(exchange);
    }
    if (exchange->interims == INTERIMS_MAX) {
        metric_add(&too_many_interims, 1);
        return;
    }
    exchange->interims++;
    exchange->front->on_interim(exchange, head);
}

void exchange_deliver(struct exchange *exchange, const struct response *head, const struct body *body) {
    if (head) {
        exchange->status = head->status;
        timer_cancel(&exchange->response_timer);
        /* A server that accepts early may go on reading; after a refusal, the upload is wasted. */
        if (head->status >= 300 || (exchange->awaits_continue && body->last))
            exchange->request_unwanted = true;
    }
    exchange->bytes_out += body->len;
    exchange->response_done = body->last;
    exchange->front->on_response(exchange, head, body);
}

void exchange_switch(struct exchange *exchange, const struct response *head, struct bytes rest,
                     struct upstream *upstream) {
    exchange->status = head->status;
    exchange->response_done = true;
    exchange_stop_back(exchange, false);
    exchange->front->on_switch(exchange, head, rest, upstream);
}

void exchange_leave(struct exchange *exchange) {
    exchange_stop_back(exchange, exchange->request_done);
    exchange->request_unwanted = true;
    exchange->front->on_drained(exchange);
}
