/* An exchange's life, and the request's way from the client to an attempt. */
#include <stdlib.h>

#include "common/base/check.h"
#include "common/base/clock.h"
#include "common/config/routing.h"
#include "dagent/proxy/request_log.h"
#include "dagent/proxy/syntax.h"

static void exchange_invite_body(struct exchange *exchange) {
    struct fields none = { 0 };
    struct response head = {
        .status = 100, .reason = bytes_of_text(status_reason(100)), .length = LENGTH_UNSTATED, .fields = &none
    };
    if (exchange->awaits_continue)
        exchange_interim(exchange, &head);
}

/* Every callback of the front end is the last thing done here, since it may free the exchange. */
static void on_step(struct deferred *deferred) {
    struct exchange *exchange = CONTAINER_OF(deferred, struct exchange, step);
    if (exchange->state != EXCHANGE_FORWARDING)
        attempt_stop(exchange, false);
    switch (exchange->state) {
    case EXCHANGE_BUFFERING:
        exchange_invite_body(exchange);
        return;
    case EXCHANGE_ANSWERING:
        answer_send(exchange);
        return;
    case EXCHANGE_CUTTING:
        exchange->state = EXCHANGE_OVER;
        exchange->front->on_cut(exchange->owner, exchange->reset_code);
        return;
    case EXCHANGE_RETRYING:
        attempt_begin_held(exchange);
        break;
    default:
        attempt_send_held(exchange, false);
        break;
    }
    exchange->front->on_drained(exchange->owner);
}

const struct config_listener *listener_limits(const struct config_listener *listener) {
    static const struct config_listener removed = { .header_timeout = 5000,
                                                    .idle_timeout = 5000,
                                                    .stream_timeout = 5000,
                                                    .max_header_size = 64 * KIB,
                                                    .max_streams = 100 };
    return listener ? listener : &removed;
}

struct exchange *exchange_new(struct client_stream *stream, const struct front *front, void *owner) {
    struct worker_context *worker_context = client_stream_context(stream);
    struct exchange *exchange = malloc(sizeof *exchange);
    if (!exchange)
        return NULL;
    *exchange = (struct exchange){ .front = front,
                                   .owner = owner,
                                   .stream = stream,
                                   .worker_context = worker_context,
                                   .config = config_ref(worker_context->config),
                                   .response_timer.fire = attempt_on_timeout,
                                   .step.run = on_step,
                                   .started_us = clock_monotonic_us(),
                                   .reset_code = RESET_INTERNAL_ERROR,
                                   .version = HTTP_11 };
    client_stream_info(stream, &exchange->info);
    const struct config_listener *listener =
        routing_listener(exchange->config, exchange->info.session.listener);
    exchange->listener = listener && listener->mode == MODE_HTTP ? listener : NULL;
    return exchange;
}

void exchange_end(struct exchange *exchange, enum outcome otherwise) {
    struct exchange_progress *progress = &exchange->progress;
    if (progress->outcome == OUTCOME_OK && !progress->response_done)
        progress->outcome = otherwise;
    bool deliver = progress->request_done && progress->outcome != OUTCOME_CANCELLED;
    if (deliver)
        attempt_send_held(exchange, true);
    attempt_stop(exchange, deliver && exchange->state == EXCHANGE_FORWARDING);
    deferred_cancel(&exchange->step);
    request_log_close(exchange);
    held_free(&exchange->held);
    fields_free(&exchange->answer.fields);
    config_unref(exchange->config);
    free(exchange);
}

const struct exchange_progress *exchange_progress(const struct exchange *exchange) {
    return &exchange->progress;
}

const struct config_listener *exchange_limits(const struct exchange *exchange) {
    return listener_limits(exchange->listener);
}

const struct config_backend *exchange_backend(const struct exchange *exchange) {
    return exchange->backend;
}

/* A browser shows a page better than a reset, but a gRPC client would lose the code's meaning in a 502. */
static bool exchange_prefers_reset(const struct exchange *exchange) {
    return exchange->version == HTTP_2 && exchange->reset_code != RESET_INTERNAL_ERROR &&
           (exchange->reset_code == RESET_REFUSED || exchange->is_grpc);
}

void exchange_give_up(struct exchange *exchange, enum outcome outcome) {
    struct exchange_progress *progress = &exchange->progress;
    timer_cancel(&exchange->response_timer);
    progress->request_unwanted = true;
    if (progress->outcome != OUTCOME_OK)
        return;
    progress->outcome = outcome;
    outcome_count(outcome);
    exchange->answer.status = outcomes[outcome].status;
    if (progress->response_done)
        exchange->state = EXCHANGE_OVER;
    else if (progress->status != 0 || exchange->answer.status == 0 || exchange_prefers_reset(exchange))
        exchange->state = EXCHANGE_CUTTING;
    else
        exchange->state = EXCHANGE_ANSWERING;
    exchange_schedule_step(exchange);
}

void exchange_fail(struct exchange *exchange, enum outcome outcome) {
    attempt_stop(exchange, false);
    held_free(&exchange->held);
    exchange_give_up(exchange, outcome);
}

void exchange_fail_now(struct exchange *exchange, enum outcome outcome) {
    exchange_fail(exchange, outcome);
    deferred_cancel(&exchange->step);
    on_step(&exchange->step);
}

void exchange_answer(struct exchange *exchange, enum outcome outcome, unsigned status,
                     const struct fields *fields) {
    if (exchange->progress.outcome != OUTCOME_OK)
        return;
    if (fields && !fields_copy(&exchange->answer.fields, fields, NULL, 0)) {
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
        return;
    }
    exchange_fail(exchange, outcome);
    exchange->answer.status = status;
}

static void exchange_note_request(struct exchange *exchange, const struct request *request) {
    exchange->version = request->version;
    exchange->is_head = method_is_head(request->method);
    exchange->is_safe = method_is_safe(request->method);
    request_log_note_request(exchange, request);
}

static void exchange_note_body(struct exchange *exchange, const struct body *body) {
    exchange->bytes_in += body->len;
    exchange->progress.request_done = body->last;
    exchange->awaits_continue = exchange->awaits_continue && body->len == 0 && !body->last;
}

void exchange_refuse(struct exchange *exchange, const struct request *request, enum parse_result refusal) {
    if (request)
        exchange_note_request(exchange, request);
    if (exchange->progress.outcome == OUTCOME_OK) {
        exchange->detail = refusal_text(refusal);
        refusal_count(refusal);
    }
    exchange_fail(exchange, outcome_of_refusal(refusal));
}

static bool text_keep(struct fields *fields, struct bytes *kept, struct bytes first, struct bytes second) {
    uint8_t *text = fields_allocate(fields, first.len + second.len);
    if (!text)
        return false;
    bytes_copy(text, first);
    bytes_copy(text + first.len, second);
    *kept = bytes_of(text, first.len + second.len);
    return true;
}

/* Supplies what HTTP/1.x lets a client leave out, and a backend needs. False without memory. */
static bool request_complete(struct request *request, const struct connection_info *info) {
    for (size_t i = 0; request->version == HTTP_10 && i < request->fields->count; i++)
        if (request->fields->items[i].kind == FIELD_EXPECT) /* RFC 9110, 10.1.1 */
            request->fields->items[i].kind = FIELD_HOP;
    if (request->authority.len == 0 && authority_host(info->session.sni).len > 0)
        request->authority = info->session.sni;
    if (request->authority.len == 0) {
        struct address_text local = ip_port_format(&info->local);
        if (!text_keep(request->fields, &request->authority, bytes_of_text(local.text), BYTES_LITERAL("")))
            return false;
    }
    bool has_path = request->target.len > 0 && request->target.at[0] != '?'; /* RFC 9112, 3.2.1 */
    return has_path || text_keep(request->fields, &request->target, BYTES_LITERAL("/"), request->target);
}

static bool exchange_exceeds_body_limit(const struct exchange *exchange, uint64_t length) {
    return exchange->body_limit > 0 && length != LENGTH_UNSTATED && length > exchange->body_limit;
}

static enum outcome exchange_admit(struct exchange *exchange, struct request *request) {
    bool has_memory = request_complete(request, &exchange->info);
    exchange_note_request(exchange, request);
    if (request->replay == REPLAY_FORBIDDEN || (request->replay == REPLAY_IF_SAFE && !exchange->is_safe))
        return OUTCOME_NOT_REPEATED;
    if (!has_memory)
        return OUTCOME_NO_MEMORY;
    if (!exchange->listener)
        return OUTCOME_LISTENER_GONE;
    enum outcome outcome = exchange_dispatch(exchange, request);
    if (outcome != OUTCOME_OK || exchange->state != EXCHANGE_NEW)
        return exchange->state == EXCHANGE_NEW ? outcome : exchange->progress.outcome;
    if (exchange_exceeds_body_limit(exchange, request->length) ||
        exchange_exceeds_body_limit(exchange, exchange->bytes_in))
        return OUTCOME_BODY_TOO_LARGE;
    exchange->back = back_ends[exchange->backend->protocol];
    exchange->is_grpc = exchange->backend->protocol == BACKEND_HTTP2 &&
                        text_starts_with(fields_find(request->fields, BYTES_LITERAL("content-type")),
                                         BYTES_LITERAL("application/grpc"));
    return OUTCOME_OK;
}

/* A body that outgrows the limit goes on as it arrives. */
static void exchange_buffer(struct exchange *exchange, const struct body *body) {
    struct held_request *held = &exchange->held;
    bool has_room = exchange->bytes_in <= exchange->buffer_limit && held_total_allows(body->len);
    if (!held_add(held, body)) {
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
        return;
    }
    if (body->last && held->request.framing == FRAMING_STREAM) {
        held->request.framing = FRAMING_LENGTH;
        held->request.length = exchange->bytes_in;
    }
    if (body->last || !has_room)
        attempt_begin_held(exchange);
}

static void exchange_begin_buffering(struct exchange *exchange, struct request *request,
                                     const struct body *body) {
    exchange->state = EXCHANGE_BUFFERING;
    if (request->expects_continue) { /* no server is there to say it (RFC 9110, 10.1.1) */
        fields_remove(request->fields, BYTES_LITERAL("expect"));
        request->expects_continue = false;
        exchange_schedule_step(exchange);
    }
    if (held_keep_head(&exchange->held, request))
        exchange_buffer(exchange, body);
    else
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
}

void exchange_start(struct exchange *exchange, struct request *request, const struct body *body) {
    if (!CHECK(exchange->state == EXCHANGE_NEW))
        return;
    exchange->awaits_continue = request->expects_continue;
    exchange_note_body(exchange, body);
    enum outcome outcome = exchange_admit(exchange, request);
    if (outcome != OUTCOME_OK) {
        exchange_fail(exchange, outcome);
        return;
    }
    if (body->trailers)
        rules_on_trailers(&exchange->rules, body->trailers);
    bool bodiless = body->last && body->len == 0 && !body->trailers;
    if (bodiless && request->upgrade.len == 0 && bytes_equal(request->method, BYTES_LITERAL("GET")))
        exchange->download.state = DOWNLOAD_POSSIBLE;
    /* A gRPC stream may wait for an answer before it ends. */
    if (exchange->buffer_limit > 0 && !exchange->is_grpc &&
        (!body->last || request->framing == FRAMING_STREAM))
        exchange_begin_buffering(exchange, request, body);
    else
        attempt_begin(exchange, request, body);
}

void exchange_continue(struct exchange *exchange, struct request *request, struct bytes saved,
                       uint64_t sent) {
    struct download *download = &exchange->download;
    bool loaded = download_load(download, saved, sent) && bytes_equal(request->method, BYTES_LITERAL("GET"));
    struct body none;
    body_clear(&none, true);
    exchange_note_body(exchange, &none);
    exchange->progress.status = download->partial ? 206 : 200;
    request->framing = FRAMING_NONE;
    request->length = LENGTH_UNSTATED;
    enum outcome outcome = exchange_admit(exchange, request);
    if (outcome == OUTCOME_OK && !(loaded && exchange->backend->continue_downloads))
        outcome = OUTCOME_NOT_CONTINUED;
    if (outcome == OUTCOME_OK && !download_ask_for_rest(download, request->fields))
        outcome = OUTCOME_NO_MEMORY;
    if (outcome != OUTCOME_OK) {
        exchange_fail(exchange, outcome);
    } else if (sent == download->length) { /* only the end is left to say */
        exchange->state = EXCHANGE_ANSWERING;
        exchange_schedule_step(exchange);
    } else {
        exchange->upstream.preferred = download->server;
        attempt_begin(exchange, request, &none);
    }
}

void exchange_send(struct exchange *exchange, const struct body *body) {
    if (body->len == 0 && !body->last)
        return;
    exchange_note_body(exchange, body);
    if (exchange->state > EXCHANGE_RETRYING)
        return;
    if (body->trailers)
        rules_on_trailers(&exchange->rules, body->trailers);
    if (exchange_exceeds_body_limit(exchange, exchange->bytes_in))
        exchange_fail(exchange, OUTCOME_BODY_TOO_LARGE);
    else if (exchange->state == EXCHANGE_BUFFERING)
        exchange_buffer(exchange, body);
    else
        attempt_send(exchange, body);
}

void exchange_input_ended(struct exchange *exchange) {
    exchange->input_ended = true;
}

void exchange_resume(struct exchange *exchange) {
    if (exchange->state == EXCHANGE_FORWARDING)
        exchange->back->resume(exchange->attempt);
    else if (exchange->state == EXCHANGE_ANSWERING)
        exchange_schedule_step(exchange);
}
