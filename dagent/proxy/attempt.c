/* An exchange's attempts: feeds each the request, times it, and acts on the retry table when it fails. */
#include "common/base/metrics.h"
#include "dagent/proxy/request_log.h"

#define RETRY_BODY_MAX MIB    /* a request with a larger body is not kept for another attempt */
#define PIECE_MAX (256 * KIB) /* of a held body in one write */

DEFINE_COUNTER(retries, "cssl_request_retries_total", "",
               "Requests sent again: safe ones after a reused backend connection had closed, and any that "
               "the backend did not process.")

bool exchange_congested(const struct exchange *exchange) {
    return exchange->state == EXCHANGE_RETRYING ||
           (exchange->state == EXCHANGE_FORWARDING &&
            (held_is_due(&exchange->held) || exchange->back->congested(exchange->attempt)));
}

size_t exchange_undelivered(const struct exchange *exchange) {
    bool known = exchange->state == EXCHANGE_FORWARDING && exchange->back->undelivered;
    return known ? exchange->back->undelivered(exchange->attempt) : 0;
}

/* The timer runs only while it is the server that everyone waits for, and starts afresh with any progress. */
static void attempt_update_timer(struct exchange *exchange) {
    bool waiting =
        exchange->state == EXCHANGE_FORWARDING && exchange->connected && !exchange->answered &&
        (exchange->progress.request_done || exchange->awaits_continue || exchange_congested(exchange));
    if (waiting)
        timer_set(exchange->worker_context->scheduler, &exchange->response_timer,
                  exchange->backend->response_timeout);
    else
        timer_cancel(&exchange->response_timer);
}

void attempt_on_timeout(struct timer *timer) {
    struct exchange *exchange = CONTAINER_OF(timer, struct exchange, response_timer);
    exchange->back->time_out(exchange->attempt);
}

void attempt_stop(struct exchange *exchange, bool deliver) {
    void *attempt = exchange->attempt;
    exchange->attempt = NULL;
    timer_cancel(&exchange->response_timer);
    if (attempt)
        exchange->back->stop(attempt, deliver);
}

static bool exchange_may_retry(const struct exchange *exchange) {
    return exchange->is_safe || exchange->back->refuses_unprocessed;
}

/* Keeps a copy of a piece that goes straight to the server, or else gives up on any retry. */
static void attempt_keep_copy(struct exchange *exchange, const struct body *body) {
    struct held_request *held = &exchange->held;
    if (!held->whole)
        return;
    bool kept = exchange->bytes_in <= RETRY_BODY_MAX && held_total_allows(body->len) && held_add(held, body);
    held_skip(held);
    if (!kept)
        held_release(held);
}

static void attempt_start(struct exchange *exchange, const struct request *request, const struct body *body) {
    struct attempt_options options = { .worker_context = exchange->worker_context,
                                       .upstream = exchange->upstream,
                                       .head_limit = exchange->listener->max_header_size };
    options.upstream.backend = exchange->backend;
    options.upstream.reuse = exchange->attempts > 0 ? REUSE_NEVER
                             : exchange->is_safe    ? REUSE_ANY
                                                    : REUSE_RECENT;
    exchange->attempts++;
    exchange->state = EXCHANGE_FORWARDING;
    exchange->connected = exchange->answered = false;
    exchange->attempt = exchange->back->start(exchange, &options, request, body);
    if (!exchange->attempt)
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
    attempt_update_timer(exchange);
}

void attempt_begin(struct exchange *exchange, const struct request *request, const struct body *body) {
    if (exchange_may_retry(exchange) && held_keep_head(&exchange->held, request))
        attempt_keep_copy(exchange, body);
    attempt_start(exchange, request, body);
}

void attempt_begin_held(struct exchange *exchange) {
    struct held_request *held = &exchange->held;
    struct body piece;
    held_rewind(held);
    held_take(held, &piece, PIECE_MAX);
    attempt_start(exchange, &held->request, &piece);
    if (!exchange_may_retry(exchange))
        held_release(held);
    attempt_send_held(exchange, false);
}

void attempt_send_held(struct exchange *exchange, bool all) {
    struct held_request *held = &exchange->held;
    while (exchange->state == EXCHANGE_FORWARDING && held_is_due(held) &&
           (all || !exchange->back->congested(exchange->attempt))) {
        struct body piece;
        held_take(held, &piece, PIECE_MAX);
        if (!exchange->back->send(exchange->attempt, &piece))
            exchange_fail(exchange, OUTCOME_NO_MEMORY);
        if (!held->whole)
            held_release(held);
        attempt_update_timer(exchange);
    }
}

void attempt_send(struct exchange *exchange, const struct body *body) {
    bool has_memory;
    if (exchange->state == EXCHANGE_RETRYING || held_is_due(&exchange->held)) {
        has_memory = held_add(&exchange->held, body); /* congestion stops the client from sending much more */
    } else {
        attempt_keep_copy(exchange, body);
        has_memory = exchange->back->send(exchange->attempt, body);
    }
    if (!has_memory)
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
    attempt_update_timer(exchange);
}

void exchange_connected(struct exchange *exchange, const struct upstream *upstream) {
    exchange->connected = true;
    request_log_note_server(exchange, upstream_server(upstream));
    if (exchange->attempt)
        attempt_update_timer(exchange);
}

void exchange_drained(struct exchange *exchange) {
    attempt_update_timer(exchange);
    if (held_is_due(&exchange->held))
        exchange_schedule_step(exchange);
    else
        exchange->front->on_drained(exchange->owner);
}

void exchange_note_continue(struct exchange *exchange) {
    if (!exchange->awaits_continue)
        return;
    exchange->awaits_continue = false;
    attempt_update_timer(exchange);
}

static struct verdict exchange_judge(const struct exchange *exchange, const struct failure *failure) {
    bool awaits_client =
        !exchange->progress.request_done && exchange->attempt && !exchange_congested(exchange);
    /* Without a link, another DAgent may have answered 502 already, and the client have sent a newer request.
     */
    bool may_send = exchange->is_safe || client_stream_is_linked(exchange->stream);
    return retry_judge(failure, &(struct circumstances){ .safe = exchange->is_safe,
                                                         .held = exchange->held.whole && may_send,
                                                         .excused = awaits_client || exchange->input_ended,
                                                         .attempts = exchange->attempts });
}

bool exchange_answered(struct exchange *exchange, struct upstream *upstream, unsigned status) {
    /* Some servers say 408 as they close an idle connection. */
    static const struct failure idle_close = { .fault = FAULT_CLOSED, .sent = true, .reused = true };
    if (status == 408 && upstream_reused(upstream) && exchange_judge(exchange, &idle_close).retry) {
        exchange_attempt_failed(exchange, upstream, &idle_close);
        return false;
    }
    exchange->answered = true;
    exchange->server = exchange->download.server = upstream_server_hash(upstream);
    timer_cancel(&exchange->response_timer);
    held_release(&exchange->held);
    upstream_report(upstream, true);
    return true;
}

void exchange_attempt_failed(struct exchange *exchange, struct upstream *upstream,
                             const struct failure *failure) {
    if (exchange->state != EXCHANGE_FORWARDING)
        return;
    struct verdict verdict = exchange_judge(exchange, failure);
    const char *server = upstream ? upstream_server(upstream) : "";
    if (upstream && verdict.blame == BLAME_SERVER)
        upstream_report(upstream, false);
    else if (upstream && verdict.blame == BLAME_PERHAPS)
        upstream_report_suspect(upstream);
    if (upstream)
        request_log_note_server(exchange, server);
    if (verdict.retry) {
        metric_add(&retries, 1);
        if (upstream && verdict.blame != BLAME_NOBODY)
            exchange->upstream.avoided = upstream_server_hash(upstream);
        if (exchange->upstream.preferred == exchange->upstream.avoided)
            exchange->upstream.preferred = 0;
        exchange->state = EXCHANGE_RETRYING;
        timer_cancel(&exchange->response_timer);
        exchange_schedule_step(exchange);
        return;
    }
    exchange->reset_code =
        exchange->progress.status != 0 && verdict.code == RESET_REFUSED ? RESET_INTERNAL_ERROR : verdict.code;
    exchange->detail = refusal_text(failure->refusal);
    refusal_count(failure->refusal);
    log_warning(LOG_CONN "backend %s, server %s: %s%s%s", exchange->info.number, exchange->backend->name,
                *server ? server : "none", outcomes[verdict.outcome].text, exchange->detail ? " " : "",
                exchange->detail ? exchange->detail : "");
    exchange_give_up(exchange, verdict.outcome);
}

void exchange_server_closing(struct exchange *exchange) {
    exchange->progress.request_unwanted = true;
}

void exchange_server_done(struct exchange *exchange) {
    attempt_stop(exchange, exchange->progress.request_done && !held_is_due(&exchange->held));
    exchange->state = EXCHANGE_OVER;
    exchange->progress.request_unwanted = true;
    exchange->front->on_drained(exchange->owner);
}
