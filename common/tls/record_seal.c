/* The record layer's writing side. Plaintext is encrypted from where it lies, straight into the output. */
#include "common/base/metrics.h"
#include "common/tls/record_keys.h"

DEFINE_LIMIT_COUNTER(keys_used_up, "tls12_records_per_key")

static const uint8_t key_update[] = { MESSAGE_KEY_UPDATE, 0, 0, 1, 0 /* asks for no answer */ };

struct source { /* the plaintext that is left: `rest`, then the parts from `next` on */
    struct bytes rest;
    const struct bytes *next;
};

static struct bytes source_take(struct source *source, size_t max) {
    while (source->rest.len == 0)
        source->rest = *source->next++;
    struct bytes piece = bytes_first(source->rest, max);
    source->rest = bytes_after(source->rest, piece.len);
    return piece;
}

static size_t inner_type_len(const struct record_layer *layer) {
    return record_layer_is_tls13(layer) ? 1 : 0;
}

static size_t record_overhead(const struct record_layer *layer) {
    return RECORD_HEADER_LEN + layer->suite->explicit_nonce_len + inner_type_len(layer) + AEAD_TAG_LEN;
}

static bool seal_record(struct record_layer *layer, uint8_t type, struct source *source, size_t len,
                        struct writer *out) {
    size_t whole_len = len + record_overhead(layer), explicit_len = layer->suite->explicit_nonce_len;
    out->overrun = out->overrun || whole_len > out->size - out->len;
    if (out->overrun || !out->at)
        return false;
    uint8_t nonce[AEAD_NONCE_LEN];
    record_keys_nonce(&layer->write, layer->cursor.write.sequence, nonce);
    struct writer head = writer_of(out->at + out->len, whole_len);
    put_u8(&head, record_layer_is_tls13(layer) ? CONTENT_APPLICATION_DATA : type);
    put_u16(&head, TLS_VERSION_12);
    put_u16(&head, (uint16_t)(whole_len - RECORD_HEADER_LEN));
    put_bytes(&head, bytes_of(nonce + AEAD_NONCE_LEN - explicit_len, explicit_len));

    EVP_CIPHER_CTX *cipher = record_keys_begin(layer, AEAD_SEAL, nonce, head.at, len);
    layer->cursor.write.sequence++; /* the nonce is spent, whatever happens */
    uint8_t *body = head.at + head.len;
    bool ok = cipher != NULL;
    for (size_t done = 0; ok && done < len;) {
        struct bytes piece = source_take(source, len - done);
        ok = aead_update(cipher, piece, body + done);
        done += piece.len;
    }
    if (!ok || !aead_update(cipher, bytes_of(&type, inner_type_len(layer)), body + len) ||
        !aead_finish_seal(cipher, body + len + inner_type_len(layer)))
        return false;
    layer->cursor.write.count++;
    out->len += whole_len;
    return true;
}

static bool seal_message(struct record_layer *layer, uint8_t type, struct bytes message, struct writer *out) {
    return seal_record(layer, type, &(struct source){ .next = &message }, message.len, out);
}

static uint64_t records_per_key(const struct record_layer *layer) {
    return layer->suite->aead == AEAD_CHACHA20_POLY1305 ? SEQUENCE_MAX : GCM_RECORDS_PER_KEY;
}

static bool update_key_if_due(struct record_layer *layer, struct writer *out) { /* RFC 8446, 4.6.3 */
    if (!layer->cursor.update_owed && layer->cursor.write.sequence < records_per_key(layer))
        return true;
    if (!record_layer_is_tls13(layer)) {
        metric_add(&keys_used_up, 1);
        return false;
    }
    layer->cursor.update_owed = false;
    return seal_message(layer, CONTENT_HANDSHAKE, bytes_of(key_update, sizeof key_update), out) &&
           record_keys_update(layer, AEAD_SEAL);
}

size_t record_layer_sealed_max(const struct record_layer *layer, size_t plaintext_len) {
    if (!layer->suite)
        return 0;
    size_t records = (plaintext_len + layer->fragment_limit - 1) / layer->fragment_limit;
    size_t updates = 1 + records / GCM_RECORDS_PER_KEY;
    return plaintext_len + updates * sizeof key_update + ALERT_LEN +
           (records + updates + 1) * record_overhead(layer);
}

bool record_layer_keeps_key(const struct record_layer *layer, size_t plaintext_len) {
    return layer->suite && !layer->cursor.update_owed &&
           layer->cursor.write.sequence + plaintext_len / layer->fragment_limit + 2 <= records_per_key(layer);
}

bool record_layer_seal_split(struct record_layer *layer, const struct bytes *parts, size_t part_count,
                             struct writer *first, struct writer *out) {
    if (!layer->suite)
        return false;
    size_t left = 0;
    for (size_t i = 0; i < part_count; i++)
        left += parts[i].len;
    if (first && !record_layer_keeps_key(layer, left))
        return false;
    struct source source = { .next = parts };
    for (; left > 0; first = NULL) {
        size_t len = first ? 1 : MIN(left, layer->fragment_limit);
        if (!update_key_if_due(layer, out) ||
            !seal_record(layer, CONTENT_APPLICATION_DATA, &source, len, first ? first : out))
            return false;
        left -= len;
        layer->in_a_row.messages = 0; /* a peer that only downloads may update its keys too */
    }
    return true;
}

bool record_layer_seal(struct record_layer *layer, const struct bytes *parts, size_t part_count,
                       struct writer *out) {
    return record_layer_seal_split(layer, parts, part_count, NULL, out);
}

bool record_layer_seal_empty(struct record_layer *layer, struct writer *out) {
    return layer->suite && update_key_if_due(layer, out) &&
           seal_message(layer, CONTENT_APPLICATION_DATA, (struct bytes){ 0 }, out);
}

bool record_layer_seal_alert(struct record_layer *layer, enum tls_alert alert, struct writer *out) {
    bool is_warning =
        alert == ALERT_CLOSE_NOTIFY || alert == ALERT_USER_CANCELED || alert == ALERT_NO_RENEGOTIATION;
    uint8_t message[ALERT_LEN] = { is_warning ? ALERT_LEVEL_WARNING : ALERT_LEVEL_FATAL, (uint8_t)alert };
    return layer->suite && seal_message(layer, CONTENT_ALERT, bytes_of(message, sizeof message), out);
}
