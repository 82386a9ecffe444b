#include "dagent/proxy/request_log.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"
#include "dagent/log/access_log.h"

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

struct journal {
    struct bytes method, host, target, referer, user_agent;
    struct address_text server;
    uint8_t text[];
};

static struct bytes note(struct writer *out, struct bytes text) {
    text = bytes_first(text, NOTE_MAX);
    put_bytes(out, text);
    return bytes_of(out->at + out->len - text.len, text.len);
}

void journal_note_request(struct exchange *exchange, const struct request *request) {
    if (!exchange->surroundings->access_log)
        return;
    struct bytes referer = fields_find(request->fields, BYTES_LITERAL("referer"));
    struct bytes user_agent = fields_find(request->fields, BYTES_LITERAL("user-agent"));
    size_t size = MIN(5 * NOTE_MAX, request->method.len + request->authority.len + request->target.len +
                                        referer.len + user_agent.len);
    struct journal *journal = exchange->journal = malloc(sizeof *journal + size);
    if (!journal)
        return;
    struct writer out = writer_of(journal->text, size);
    journal->method = note(&out, request->method);
    journal->host = note(&out, request->authority);
    journal->target = note(&out, request->target);
    journal->referer = note(&out, referer);
    journal->user_agent = note(&out, user_agent);
    journal->server.text[0] = '\0';
}

void journal_note_server(struct exchange *exchange, const char *server) {
    struct journal *journal = exchange->journal;
    if (journal && !bytes_to_text(bytes_of_text(server), journal->server.text, sizeof journal->server.text))
        journal->server.text[0] = '\0';
}

static void journal_write(const struct exchange *exchange) {
    static const char *const protocols[] = {
        [HTTP_10] = "HTTP/1.0", [HTTP_11] = "HTTP/1.1", [HTTP_2] = "HTTP/2"
    };
    static const struct journal blank;
    const struct journal *journal = exchange->journal ? exchange->journal : &blank;
    struct access_entry entry = {
        .facts = &exchange->facts,
        .protocol = bytes_of_text(protocols[exchange->version]),
        .method = journal->method,
        .host = journal->host,
        .target = journal->target,
        .referer = journal->referer,
        .user_agent = journal->user_agent,
        .status = exchange->status,
        .bytes_in = exchange->bytes_in,
        .bytes_out = exchange->bytes_out,
        .started_us = exchange->started_us,
        .backend = exchange->backend ? exchange->backend->name : NULL,
        .server = journal->server.text,
        .outcome = outcomes[exchange->outcome].word,
    };
    access_log_write(exchange->surroundings->access_log, &entry);
}

void journal_close(struct exchange *exchange) {
    static const struct metric *const classes[] = { &unanswered, &switched,      &succeeded,
                                                    &redirected, &client_errors, &server_errors };
    metric_add(classes[MIN(exchange->status / 100, ARRAY_LEN(classes) - 1)], 1);
    if (exchange->response_done)
        metric_observe(&durations, clock_monotonic_us() - exchange->started_us);
    if (exchange->surroundings->access_log)
        journal_write(exchange);
    free(exchange->journal);
}
