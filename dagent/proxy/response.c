/* A response's way to the client, whether it is a server's, the rest of a download, or our own. */
#include <stdio.h>

#include "common/base/metrics.h"
#include "dagent/proxy/internal.h"
#include "dagent/proxy/resources.h"

enum {
    INTERIMS_MAX = 32,          /* no flow control covers them in HTTP/2; further ones are dropped */
    MOVE_LEFT_MIN = 256 * 1024, /* a download with less left ends soon by itself */
};

DEFINE_LIMIT_COUNTER(too_many_interims, "interim_responses")

size_t exchange_room(struct exchange *exchange) {
    return exchange->front->room(exchange->owner);
}

void exchange_interim(struct exchange *exchange, const struct response *head) {
    if (head->status == 100)
        exchange_note_continue(exchange);
    if (exchange->progress.status != 0) /* a continued download has had its head */
        return;
    if (exchange->interims == INTERIMS_MAX) {
        metric_add(&too_many_interims, 1);
        return;
    }
    exchange->interims++;
    exchange->front->on_interim(exchange->owner, head);
}

static void exchange_pass_on(struct exchange *exchange, const struct response *head,
                             const struct body *body) {
    struct exchange_progress *progress = &exchange->progress;
    if (head) {
        progress->status = head->status;
        /* A server that accepts early may go on reading; after a refusal, the upload is wasted. */
        if (head->status >= 300 || (exchange->awaits_continue && body->last))
            progress->request_unwanted = true;
    }
    exchange->bytes_out += body->len;
    exchange->download.sent += body->len;
    progress->response_done = body->last;
    exchange->front->on_response(exchange->owner, head, body);
}

static void exchange_deliver_rest(struct exchange *exchange, const struct response *head,
                                  const struct body *body) {
    struct body part;
    bool sound = !head || download_accept_rest(&exchange->download, head);
    if (sound)
        download_trim(&exchange->download, body, &part);
    if (!sound || (body->last && !part.last)) {
        log_warning(LOG_CONN "backend %s: %s", exchange->info.number, exchange->backend->name,
                    outcomes[OUTCOME_NOT_CONTINUED].text);
        exchange_fail(exchange, OUTCOME_NOT_CONTINUED);
    } else if (part.len > 0) {
        exchange_pass_on(exchange, NULL, &part);
    }
}

void exchange_deliver(struct exchange *exchange, struct response *head, const struct body *body) {
    struct download *download = &exchange->download;
    if (exchange->state != EXCHANGE_FORWARDING)
        return;
    if (download->state == DOWNLOAD_CONTINUING) {
        exchange_deliver_rest(exchange, head, body);
        return;
    }
    if (head && download->state == DOWNLOAD_POSSIBLE && exchange->backend->continue_downloads)
        download_note_response(download, head);
    if (head && head->framing == FRAMING_CLOSE) /* only that hop needs a close to mark the end */
        head->framing = FRAMING_STREAM;
    if (head && !exchange_amend_response(exchange, head))
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
    else
        exchange_pass_on(exchange, head, body);
}

void exchange_switch(struct exchange *exchange, struct response *head, struct bytes rest,
                     struct upstream *upstream) {
    if (!exchange_amend_response(exchange, head)) {
        upstream_abort(upstream);
        exchange_fail(exchange, OUTCOME_NO_MEMORY);
        return;
    }
    exchange->progress.status = head->status;
    exchange->progress.response_done = true;
    attempt_stop(exchange, false);
    exchange->state = EXCHANGE_OVER;
    exchange->front->on_switch(exchange->owner, head, rest, upstream);
}

bool exchange_save_download(const struct exchange *exchange, struct writer *out) {
    if (exchange->download.state < DOWNLOAD_RUNNING || exchange->progress.outcome != OUTCOME_OK)
        return false;
    download_save(&exchange->download, out);
    return true;
}

bool exchange_download_should_move(const struct exchange *exchange) {
    const struct download *download = &exchange->download;
    return download->state >= DOWNLOAD_RUNNING && exchange->progress.outcome == OUTCOME_OK &&
           download->serves_ranges && download->length - download->sent >= MOVE_LEFT_MIN;
}

static void answer_send_piece(struct exchange *exchange, const struct response *head, size_t room) {
    struct answer *answer = &exchange->answer;
    struct bytes piece = bytes_first(answer->rest, room);
    answer->rest = bytes_after(answer->rest, room);
    struct body body;
    body_clear(&body, answer->rest.len == 0);
    body_add(&body, piece);
    if (body.last)
        exchange->state = EXCHANGE_OVER;
    else
        exchange_schedule_step(exchange);
    exchange_pass_on(exchange, head, &body);
}

/* The page holds nothing that the client sent. */
static void answer_begin(struct exchange *exchange) {
    struct answer *answer = &exchange->answer;
    enum outcome outcome = exchange->progress.outcome;
    const char *reason = status_reason(answer->status);
    const char *detail =
        outcome == OUTCOME_MALFORMED || outcome == OUTCOME_BAD_PATH || outcome == OUTCOME_BAD_RESPONSE
            ? exchange->detail
            : NULL;
    char text[512];
    (void)snprintf(text, sizeof text, "%u %s\n%s\n%s%s", answer->status, reason, outcomes[outcome].text,
                   detail ? detail : "", detail ? "\n" : "");
    struct bytes page = bytes_of_text(text), type = BYTES_LITERAL("text/plain");
    struct bytes custom = resources_error_page(exchange->config, exchange->backend);
    if (custom.len > 0 && answer->status >= 502 && answer->status <= 504) {
        page = custom;
        type = BYTES_LITERAL("text/html");
    }
    LOCAL_FIELDS(fields);
    struct response head = { .status = answer->status,
                             .reason = bytes_of_text(reason),
                             .framing = exchange->is_head ? FRAMING_NONE : FRAMING_LENGTH,
                             .length = page.len,
                             .fields = &fields };
    bool ok = fields_add(&fields, BYTES_LITERAL("Content-Type"), type) &&
              (answer->status < 400 ||
               fields_add(&fields, BYTES_LITERAL("Cache-Control"), BYTES_LITERAL("no-store")));
    for (size_t i = 0; ok && i < answer->fields.count; i++)
        ok = fields_push(&fields, answer->fields.items[i]);
    if (!ok || !exchange_amend_response(exchange, &head)) {
        exchange->state = EXCHANGE_CUTTING;
        exchange_schedule_step(exchange);
        return;
    }
    answer->rest = exchange->is_head ? (struct bytes){ 0 } : page;
    answer_send_piece(exchange, &head, sizeof text); /* so little needs no room, and is all of `text` */
}

void answer_send(struct exchange *exchange) {
    if (exchange->progress.status == 0) {
        answer_begin(exchange);
        return;
    }
    size_t room = exchange_room(exchange);
    if (room > 0)
        answer_send_piece(exchange, NULL, room);
}
