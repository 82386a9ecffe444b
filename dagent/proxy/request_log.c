#include "dagent/proxy/request_log.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"
#include "dagent/log/access_log.h"
#include "dagent/proxy/resources.h"

#define DEFINE_REQUEST_COUNTER(variable, class)                             \
    DEFINE_COUNTER(variable, "cssl_requests_total", "status=\"" class "\"", \
                   "HTTP requests, by the class of the final status that the client was sent.")
DEFINE_REQUEST_COUNTER(unanswered, "none")
DEFINE_REQUEST_COUNTER(switched, "1xx")
DEFINE_REQUEST_COUNTER(succeeded, "2xx")
DEFINE_REQUEST_COUNTER(redirected, "3xx")
DEFINE_REQUEST_COUNTER(client_errors, "4xx")
DEFINE_REQUEST_COUNTER(server_errors, "5xx")
DEFINE_HISTOGRAM(durations, "cssl_request_duration_seconds", "",
                 "From a request's first byte to its response's last.")

enum { NOTE_MAX = 8 * 1024 };

struct request_log {
    struct bytes method, host, target, referer, user_agent;
    struct address_text server;
    uint8_t text[];
};

static struct bytes note(struct writer *out, struct bytes text) {
    text = bytes_first(text, NOTE_MAX);
    put_bytes(out, text);
    return bytes_of(out->at + out->len - text.len, text.len);
}

void request_log_note_request(struct exchange *exchange, const struct request *request) {
    if (!exchange->worker_context->access_log)
        return;
    struct bytes referer = fields_find(request->fields, BYTES_LITERAL("referer"));
    struct bytes user_agent = fields_find(request->fields, BYTES_LITERAL("user-agent"));
    size_t size = MIN(5 * NOTE_MAX, request->method.len + request->authority.len + request->target.len +
                                        referer.len + user_agent.len);
    struct request_log *request_log = exchange->request_log = malloc(sizeof *request_log + size);
    if (!request_log)
        return;
    struct writer out = writer_of(request_log->text, size);
    request_log->method = note(&out, request->method);
    request_log->host = note(&out, request->authority);
    request_log->target = note(&out, request->target);
    request_log->referer = note(&out, referer);
    request_log->user_agent = note(&out, user_agent);
    request_log->server.text[0] = '\0';
}

void request_log_note_server(struct exchange *exchange, const char *server) {
    struct request_log *request_log = exchange->request_log;
    if (request_log &&
        !bytes_to_text(bytes_of_text(server), request_log->server.text, sizeof request_log->server.text))
        request_log->server.text[0] = '\0';
}

static void request_log_write(const struct exchange *exchange) {
    static const char *const protocols[] = {
        [HTTP_10] = "HTTP/1.0", [HTTP_11] = "HTTP/1.1", [HTTP_2] = "HTTP/2"
    };
    static const struct request_log blank;
    const struct request_log *request_log = exchange->request_log ? exchange->request_log : &blank;
    struct access_entry entry = {
        .info = &exchange->info,
        .protocol = bytes_of_text(protocols[exchange->version]),
        .method = request_log->method,
        .host = request_log->host,
        .target = request_log->target,
        .referer = request_log->referer,
        .user_agent = request_log->user_agent,
        .status = exchange->progress.status,
        .bytes_in = exchange->bytes_in,
        .bytes_out = exchange->bytes_out,
        .started_us = exchange->started_us,
        .backend = exchange->backend ? exchange->backend->name : NULL,
        .server = request_log->server.text,
        .outcome = outcomes[exchange->progress.outcome].word,
        .detail = exchange->detail,
        .request_id = exchange->rules.request_id,
    };
    access_log_write(exchange->worker_context->access_log, &entry);
}

void request_log_close(struct exchange *exchange) {
    static const struct metric *const classes[] = { &unanswered, &switched,      &succeeded,
                                                    &redirected, &client_errors, &server_errors };
    metric_add(classes[MIN(exchange->progress.status / 100, ARRAY_LEN(classes) - 1)], 1);
    struct traffic_sample sample = { .kind = SAMPLE_UNFINISHED,
                                     .status = exchange->progress.status,
                                     .bytes_in = exchange->bytes_in,
                                     .bytes_out = exchange->bytes_out };
    if (exchange->progress.response_done) {
        sample.kind = SAMPLE_FINISHED;
        sample.duration_us = clock_monotonic_us() - exchange->started_us;
        metric_observe(&durations, sample.duration_us);
    }
    resources_count(exchange->config, exchange->listener, exchange->route, exchange->backend, &sample);
    if (exchange->worker_context->access_log)
        request_log_write(exchange);
    free(exchange->request_log);
}
