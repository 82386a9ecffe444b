#include "dagent/proxy/download.h"

#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "common/base/metrics.h"
#include "dagent/proxy/syntax.h"

#define DISCARD_MAX (256 * MIB) /* for an origin that ignores the Range and sends everything again */
enum { SAVED_VERSION = 1, SAVED_PARTIAL = 1 << 0, SAVED_SERVES_RANGES = 1 << 1, VALIDATOR_TEXT_MAX = 1024 };

DEFINE_LIMIT_COUNTER(too_much_to_discard, "download_discard")

struct range {
    uint64_t first, length, total;
};

/* False without exactly one ETag, which must be strong (RFC 9110, 8.8.3). */
static bool validator_of(const struct fields *fields, uint8_t validator[VALIDATOR_SIZE]) {
    struct bytes tag = fields_find(fields, BYTES_LITERAL("etag"));
    if (tag.len < 3 || tag.at[0] != '"' || tag.at[tag.len - 1] != '"')
        return false;
    uint8_t text[VALIDATOR_TEXT_MAX], digest[SHA256_DIGEST_LENGTH];
    struct writer out = writer_of(text, sizeof text);
    put_bytes(&out, tag);
    unsigned tags = 0;
    for (const struct field *field = fields->items; field < fields->items + fields->count; field++) {
        tags += text_same(field->name, BYTES_LITERAL("etag"));
        if (text_same(field->name, BYTES_LITERAL("content-encoding"))) {
            put_u8(&out, '\n');
            put_bytes(&out, field->value);
        }
    }
    if (tags > 1 || out.overrun)
        return false;
    memset(validator, 0, VALIDATOR_SIZE);
    if (out.len <= VALIDATOR_SIZE) /* most are, and a hash would cost a request several percent */
        memcpy(validator, text, out.len);
    else if (SHA256(text, out.len, digest))
        memcpy(validator + 1, digest, VALIDATOR_SIZE - 1);
    else
        return false;
    return true;
}

/* Takes a number, and the separator after it. */
static bool take_decimal(struct bytes *text, char separator, uint64_t *value) {
    const uint8_t *end = text->len > 0 ? memchr(text->at, separator, text->len) : NULL;
    if (!end)
        return false;
    struct bytes digits = bytes_of(text->at, (size_t)(end - text->at));
    *text = bytes_after(*text, digits.len + 1);
    return decimal_parse(digits, value);
}

/* Which bytes of the resource the body is. A 206 with several ranges has no Content-Range of its own. */
static bool range_of(const struct response *head, struct range *range) {
    if (head->status == 200) {
        *range = (struct range){ 0, head->length, head->length };
        return head->framing == FRAMING_LENGTH;
    }
    struct bytes text = fields_find(head->fields, BYTES_LITERAL("content-range"));
    if (head->status != 206 || !text_starts_with(text, BYTES_LITERAL("bytes ")))
        return false;
    text = bytes_after(text, sizeof "bytes " - 1);
    uint64_t last;
    if (!take_decimal(&text, '-', &range->first) || !take_decimal(&text, '/', &last) ||
        !decimal_parse(text, &range->total) || range->first > last || last >= range->total)
        return false;
    range->length = last - range->first + 1;
    return head->framing != FRAMING_LENGTH || head->length == range->length;
}

void download_note_response(struct download *download, const struct response *head) {
    struct range range;
    download->state = DOWNLOAD_NONE;
    if (head->framing != FRAMING_LENGTH || !range_of(head, &range) ||
        !validator_of(head->fields, download->validator))
        return;
    download->state = DOWNLOAD_RUNNING;
    download->total = range.total;
    download->first = range.first;
    download->length = range.length;
    download->partial = head->status == 206;
    download->serves_ranges =
        download->partial ||
        members_include(fields_find(head->fields, BYTES_LITERAL("accept-ranges")), BYTES_LITERAL("bytes"));
}

/* Neighbouring releases read this: add to its end, or change the version. */
void download_save(const struct download *download, struct writer *out) {
    put_u8(out, SAVED_VERSION);
    put_u8(out,
           (download->partial ? SAVED_PARTIAL : 0) | (download->serves_ranges ? SAVED_SERVES_RANGES : 0));
    put_bytes(out, bytes_of(download->validator, sizeof download->validator));
    put_u64(out, download->total);
    put_u64(out, download->first);
    put_u64(out, download->length);
    put_u64(out, download->server);
}

bool download_load(struct download *download, struct bytes saved, uint64_t sent) {
    struct reader in = reader_of(saved);
    uint8_t version = take_u8(&in), flags = take_u8(&in);
    struct download loaded = { .state = DOWNLOAD_CONTINUING,
                               .sent = sent,
                               .partial = flags & SAVED_PARTIAL,
                               .serves_ranges = flags & SAVED_SERVES_RANGES };
    bytes_copy(loaded.validator, take_bytes(&in, sizeof loaded.validator));
    loaded.total = take_u64(&in);
    loaded.first = take_u64(&in);
    loaded.length = take_u64(&in);
    loaded.server = take_u64(&in);
    if (in.overrun || version != SAVED_VERSION || loaded.first > loaded.total ||
        loaded.length > loaded.total - loaded.first || sent > loaded.length)
        return false;
    *download = loaded;
    return true;
}

bool download_ask_for_rest(const struct download *download, struct fields *fields) {
    static const char *const conditions[] = { "if-match", "if-none-match", "if-modified-since",
                                              "if-unmodified-since", "if-range" };
    for (size_t i = 0; i < ARRAY_LEN(conditions); i++)
        fields_remove(fields, bytes_of_text(conditions[i]));
    enum { RANGE_TEXT_MAX = sizeof "bytes=-" + 2 * sizeof(struct digits) };
    char *text = fields_allocate(fields, RANGE_TEXT_MAX);
    if (!text)
        return false;
    (void)snprintf(text, RANGE_TEXT_MAX, "bytes=%" PRIu64 "-%" PRIu64, download->first + download->sent,
                   download->first + download->length - 1);
    return fields_set(fields, BYTES_LITERAL("Range"), bytes_of_text(text));
}

bool download_accept_rest(struct download *download, const struct response *head) {
    struct range range;
    uint8_t validator[sizeof download->validator];
    if (!range_of(head, &range) || range.total != download->total || !validator_of(head->fields, validator) ||
        memcmp(validator, download->validator, sizeof validator) != 0)
        return false;
    uint64_t next = download->first + download->sent;
    if (head->status == 206)
        return range.first == next && range.length == download->length - download->sent;
    download->to_discard = next;
    download->serves_ranges = false;
    if (next > DISCARD_MAX)
        metric_add(&too_much_to_discard, 1);
    return next <= DISCARD_MAX;
}

void download_trim(struct download *download, const struct body *body, struct body *part) {
    body_clear(part, false);
    for (size_t i = 0; i < body->count; i++) {
        size_t discarded = MIN(body->views[i].len, download->to_discard);
        download->to_discard -= discarded;
        body_add(part, bytes_first(bytes_after(body->views[i], discarded),
                                   download->length - download->sent - part->len));
    }
    part->last = download->sent + part->len == download->length;
    part->trailers = part->last ? body->trailers : NULL;
}
