#include "dagent/proxy/held_request.h"

#include "common/base/metrics.h"

#define HELD_TOTAL_MAX (512 * MIB)

static _Atomic size_t held_total;

DEFINE_LIMIT_COUNTER(total_exceeded, "held_bodies")
DEFINE_GAUGE(held_bytes, "cssl_held_body_bytes", "",
             "Bytes of request bodies that are held for buffer_request or for a retry.")

static void held_recharge(struct held_request *held) {
    size_t len = buffer_len(&held->body);
    if (len == held->charged)
        return;
    held_total += len - held->charged;
    metric_add(&held_bytes, (int64_t)len - (int64_t)held->charged);
    held->charged = len;
}

bool held_total_allows(size_t len) {
    if (len == 0 || held_total + len <= HELD_TOTAL_MAX)
        return true;
    metric_add(&total_exceeded, 1);
    return false;
}

bool held_keep_head(struct held_request *held, const struct request *request) {
    struct request *copy = &held->request;
    *copy = *request;
    copy->fields = &held->fields;
    struct bytes *const texts[] = { &copy->method, &copy->target, &copy->authority, &copy->upgrade };
    held->whole = fields_copy(&held->fields, request->fields, texts, ARRAY_LEN(texts));
    return held->whole;
}

bool held_add(struct held_request *held, const struct body *body) {
    bool ok = !body->trailers || fields_copy(&held->trailers, body->trailers, NULL, 0);
    for (size_t i = 0; ok && i < body->count; i++)
        ok = buffer_append(&held->body, body->views[i]);
    held->ended = held->end_is_due = ok && body->last;
    held_recharge(held);
    return ok;
}

void held_take(struct held_request *held, struct body *piece, size_t max) {
    struct bytes content = bytes_first(bytes_after(buffer_bytes(&held->body), held->taken), max);
    held->taken += content.len;
    body_clear(piece, held->end_is_due && held->taken == buffer_len(&held->body));
    body_add(piece, content);
    if (piece->last) {
        held->end_is_due = false;
        piece->trailers = held->trailers.count > 0 ? &held->trailers : NULL;
    }
}

void held_skip(struct held_request *held) {
    held->taken = buffer_len(&held->body);
    held->end_is_due = false;
}

void held_rewind(struct held_request *held) {
    held->taken = 0;
    held->end_is_due = held->ended;
}

void held_release(struct held_request *held) {
    held->whole = false;
    fields_free(&held->fields);
    if (held->taken == 0)
        return;
    buffer_consume(&held->body, held->taken);
    buffer_trim(&held->body);
    held->taken = 0;
    held_recharge(held);
}

void held_free(struct held_request *held) {
    held_skip(held);
    held_release(held);
    fields_free(&held->trailers);
    buffer_free(&held->body);
}
