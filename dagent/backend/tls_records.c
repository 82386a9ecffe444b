#include "dagent/backend/tls_records.h"

#include <stdlib.h>

#include "common/wire/codec.h"

struct tls_records {
    struct record_layer layer;
    struct buffer received; /* not opened yet */
    struct buffer opened;   /* the part of one record for which the reader had no room */
    enum tls_records_input input;
    bool fin_is_clean, shut;
};

/* As in messages.h, never remove or reorder a field. The bytes of `opened` and `received` come first, each
 * behind a 32-bit length. */
/* clang-format off */
#define SAVED_RECORDS_FIELDS(X) \
    X(u16, version) X(u16, suite) X(u16, fragment_limit) X(blob, client_secret) X(blob, server_secret) \
    X(cursor, cursor) X(flag, closed) X(flag, shut) X(flag, fin_is_clean)
/* clang-format on */
DEFINE_FIELDS(saved_records, SAVED_RECORDS)

enum { SAVED_FIELDS_MAX = 192 };

struct tls_records *tls_records_new(const struct tls_secrets *secrets, const struct tls_cursor *cursor,
                                    bool fin_is_clean) {
    struct tls_records *records = calloc(1, sizeof *records);
    if (!records || !record_layer_init(&records->layer, secrets, TLS_CLIENT, cursor)) {
        free(records);
        return NULL;
    }
    records->layer.unlimited_messages = true;
    records->fin_is_clean = fin_is_clean;
    return records;
}

void tls_records_free(struct tls_records *records) {
    if (!records)
        return;
    record_layer_wipe(&records->layer);
    buffer_free(&records->received);
    buffer_free(&records->opened);
    free(records);
}

struct buffer *tls_records_received(struct tls_records *records) {
    return &records->received;
}

bool tls_records_has_input(const struct tls_records *records) {
    struct bytes received = buffer_bytes(&records->received);
    return buffer_len(&records->opened) > 0 || records->input != TLS_RECORDS_OPEN ||
           record_take(&received, &(struct record){ 0 }) != RECORD_PARTIAL;
}

enum tls_records_input tls_records_input(const struct tls_records *records) {
    return records->input;
}

bool tls_records_holds_bytes(const struct tls_records *records) {
    return buffer_len(&records->received) + buffer_len(&records->opened) > 0;
}

bool tls_records_may_end(const struct tls_records *records) {
    return records->fin_is_clean && !tls_records_holds_bytes(records);
}

static bool seal_alert(struct tls_records *records, enum tls_alert alert, struct buffer *out) {
    if (records->shut) /* nothing may follow close_notify (RFC 8446, 6.1) */
        return true;
    size_t max = record_layer_sealed_max(&records->layer, 0);
    struct writer sealed = writer_of(buffer_reserve(out, max), max);
    if (!sealed.at || !record_layer_seal_alert(&records->layer, alert, &sealed))
        return false;
    buffer_commit(out, sealed.len);
    return true;
}

static void fail(struct tls_records *records, enum tls_alert alert, struct buffer *out) {
    records->input = TLS_RECORDS_FAILED;
    records->shut = seal_alert(records, alert, out);
}

static void open_record(struct tls_records *records, const struct record *record, struct writer *plaintext,
                        struct buffer *out) {
    struct tls_fault fault;
    enum open_result result = record_layer_open(&records->layer, record, plaintext, &fault);
    if (result == OPENED_INVALID)
        fail(records, (enum tls_alert)fault.alert, out);
    else if (result != OPENED)
        records->input = result == OPENED_CLOSE ? TLS_RECORDS_CLOSED : TLS_RECORDS_FAILED;
    else if (records->layer.renegotiation_asked &&
             !seal_alert(records, ALERT_NO_RENEGOTIATION, out)) /* RFC 5246, 7.4.1.1 */
        records->input = TLS_RECORDS_FAILED;
    records->layer.renegotiation_asked = false;
}

static void open_aside(struct tls_records *records, const struct record *record, struct buffer *out) {
    struct writer plaintext =
        writer_of(buffer_reserve(&records->opened, record->whole.len), record->whole.len);
    open_record(records, record, &plaintext, out); /* which fails if there is no room */
    buffer_commit(&records->opened, plaintext.len);
}

/* False if the next record has yet to arrive. */
static bool open_next(struct tls_records *records, struct writer *plaintext, struct buffer *out) {
    struct bytes received = buffer_bytes(&records->received);
    struct record record;
    enum record_framing framing = record_take(&received, &record);
    if (framing != RECORD_WHOLE) {
        if (framing != RECORD_PARTIAL)
            fail(records, framing == RECORD_TOO_LONG ? ALERT_RECORD_OVERFLOW : ALERT_UNEXPECTED_MESSAGE, out);
        return false;
    }
    if (record.whole.len <= plaintext->size - plaintext->len)
        open_record(records, &record, plaintext, out);
    else
        open_aside(records, &record, out);
    buffer_consume(&records->received, record.whole.len);
    return true;
}

size_t tls_records_read(struct tls_records *records, uint8_t *into, size_t size, struct buffer *out) {
    struct writer plaintext = writer_of(into, size);
    do {
        struct bytes opened = bytes_first(buffer_bytes(&records->opened), size - plaintext.len);
        put_bytes(&plaintext, opened);
        buffer_consume(&records->opened, opened.len);
    } while (plaintext.len < size && records->input == TLS_RECORDS_OPEN &&
             open_next(records, &plaintext, out));
    if (records->input != TLS_RECORDS_OPEN) /* what follows an alert is ignored (RFC 8446, 6.1) */
        buffer_free(&records->received);
    buffer_trim(&records->received);
    buffer_trim(&records->opened);
    return plaintext.len;
}

bool tls_records_write(struct tls_records *records, const struct bytes *parts, size_t part_count,
                       struct buffer *out) {
    size_t len = 0;
    for (size_t i = 0; i < part_count; i++)
        len += parts[i].len;
    size_t max = record_layer_sealed_max(&records->layer, len);
    struct writer sealed = writer_of(records->shut ? NULL : buffer_reserve(out, max), max);
    if (!sealed.at || !record_layer_seal(&records->layer, parts, part_count, &sealed))
        return false;
    buffer_commit(out, sealed.len);
    return true;
}

bool tls_records_shut(struct tls_records *records, struct buffer *out) {
    records->shut = seal_alert(records, ALERT_CLOSE_NOTIFY, out);
    return records->shut;
}

static void put_buffer(struct writer *out, const struct buffer *buffer) {
    put_u32(out, (uint32_t)buffer_len(buffer));
    put_bytes(out, buffer_bytes(buffer));
}

bool tls_records_save(const struct tls_records *records, struct buffer *saved) {
    if (records->input == TLS_RECORDS_FAILED || !record_layer_at_boundary(&records->layer))
        return false;
    size_t max = SAVED_FIELDS_MAX + buffer_len(&records->opened) + buffer_len(&records->received);
    saved->secret = true;
    struct writer out = writer_of(buffer_reserve(saved, max), max);
    if (!out.at)
        return false;
    struct tls_secrets secrets;
    struct tls_cursor cursor;
    record_layer_snapshot(&records->layer, TLS_CLIENT, &secrets, &cursor);
    put_buffer(&out, &records->opened);
    put_buffer(&out, &records->received);
    msg_saved_records_encode(
        &out, &(struct msg_saved_records){ .version = secrets.version,
                                           .suite = secrets.suite,
                                           .fragment_limit = secrets.fragment_limit,
                                           .client_secret = bytes_of(secrets.client, secrets.secret_len),
                                           .server_secret = bytes_of(secrets.server, secrets.secret_len),
                                           .cursor = cursor,
                                           .closed = records->input == TLS_RECORDS_CLOSED,
                                           .shut = records->shut,
                                           .fin_is_clean = records->fin_is_clean });
    explicit_bzero(&secrets, sizeof secrets);
    buffer_commit(saved, out.len);
    return !out.overrun;
}

static struct tls_records *load_fields(const struct msg_saved_records *fields) {
    struct tls_secrets secrets = { .version = fields->version,
                                   .suite = fields->suite,
                                   .fragment_limit = fields->fragment_limit };
    struct tls_records *records = secrets_from_fields(&secrets, fields->client_secret, fields->server_secret)
                                      ? tls_records_new(&secrets, &fields->cursor, fields->fin_is_clean)
                                      : NULL;
    explicit_bzero(&secrets, sizeof secrets);
    if (records) {
        records->input = fields->closed ? TLS_RECORDS_CLOSED : TLS_RECORDS_OPEN;
        records->shut = fields->shut;
    }
    return records;
}

struct tls_records *tls_records_load(struct bytes saved) {
    struct reader in = reader_of(saved);
    struct bytes opened = take_bytes(&in, take_u32(&in));
    struct bytes received = take_bytes(&in, take_u32(&in));
    struct msg_saved_records fields;
    if (in.overrun || !msg_saved_records_decode(in.rest, &fields) || (fields.closed && opened.len > 0))
        return NULL;
    struct tls_records *records = load_fields(&fields);
    if (records && buffer_append(&records->opened, opened) && buffer_append(&records->received, received))
        return records;
    tls_records_free(records);
    return NULL;
}
