/* The record layer's reading side: decryption, then whatever a record may hold after the handshake. */
#include <openssl/err.h>

#include "common/base/metrics.h"
#include "common/tls/record_keys.h"

DEFINE_LIMIT_COUNTER(too_many_empty_records, "tls_empty_records")
DEFINE_LIMIT_COUNTER(too_many_warnings, "tls_warnings")
DEFINE_LIMIT_COUNTER(too_many_messages, "tls_key_updates_in_a_row")
DEFINE_LIMIT_COUNTER(too_many_generations, "tls_key_updates")

enum { MESSAGE_HELLO_REQUEST = 0, MESSAGE_CLIENT_HELLO = 1 };
enum { MESSAGE_LEN_BITS = 24, MESSAGE_LEN_MASK = (1 << MESSAGE_LEN_BITS) - 1, SKIPPED_MESSAGE_MAX = 1 << 17 };

struct content {
    uint8_t type;
    struct bytes body;
};

static enum open_result invalid(struct tls_fault *fault, enum tls_alert alert, const char *reason) {
    *fault = (struct tls_fault){ (uint8_t)alert, reason };
    return OPENED_INVALID;
}

static enum open_result excessive(struct tls_fault *fault, const struct metric *limit, const char *reason) {
    metric_add(limit, 1);
    return invalid(fault, ALERT_UNEXPECTED_MESSAGE, reason);
}

static enum open_result decrypt(struct record_layer *layer, const struct record *record, uint8_t *room,
                                struct content *content, struct tls_fault *fault) {
    size_t explicit_len = layer->suite->explicit_nonce_len;
    struct reader in = reader_of(record->whole);
    struct bytes header = take_bytes(&in, RECORD_HEADER_LEN), explicit_nonce = take_bytes(&in, explicit_len);
    if (in.overrun || in.rest.len < AEAD_TAG_LEN)
        return invalid(fault, ALERT_BAD_RECORD_MAC, "a record is too short");
    struct bytes sealed = take_bytes(&in, in.rest.len - AEAD_TAG_LEN);

    uint8_t nonce[AEAD_NONCE_LEN];
    record_keys_nonce(&layer->read, layer->cursor.read.sequence, nonce);
    bytes_copy(nonce + AEAD_NONCE_LEN - explicit_len, explicit_nonce);
    EVP_CIPHER_CTX *cipher = record_keys_begin(layer, AEAD_OPEN, nonce, header.at, sealed.len);
    if (!cipher || !aead_update(cipher, sealed, room) || !aead_finish_open(cipher, in.rest.at)) {
        explicit_bzero(room, sealed.len);
        ERR_clear_error();
        return cipher ? invalid(fault, ALERT_BAD_RECORD_MAC, "a record failed authentication")
                      : invalid(fault, ALERT_INTERNAL_ERROR, "the cipher could not start");
    }
    layer->cursor.read.sequence++;
    layer->cursor.read.count++;
    *content = (struct content){ (uint8_t)record->type, bytes_of(room, sealed.len) };
    return OPENED;
}

static enum open_result strip_padding(struct content *content, struct tls_fault *fault) { /* RFC 8446, 5.4 */
    size_t len = content->body.len;
    if (len > RECORD_PLAINTEXT_MAX + 1)
        return invalid(fault, ALERT_RECORD_OVERFLOW, "a record is too long");
    while (len > 0 && content->body.at[len - 1] == 0)
        len--;
    if (len == 0)
        return invalid(fault, ALERT_UNEXPECTED_MESSAGE, "a record is all padding");
    content->type = content->body.at[len - 1];
    content->body.len = len - 1;
    return OPENED;
}

static enum open_result on_data(struct record_layer *layer, struct bytes body, struct writer *out,
                                struct tls_fault *fault) {
    if (body.len > 0) {
        memset(&layer->in_a_row, 0, sizeof layer->in_a_row);
        out->len += body.len;
    } else if (++layer->in_a_row.empty_records > EMPTY_RECORDS_IN_A_ROW_MAX) {
        return excessive(fault, &too_many_empty_records, "too many empty records");
    }
    return OPENED;
}

static enum open_result on_alert(struct record_layer *layer, struct bytes body, struct tls_fault *fault) {
    if (body.len != ALERT_LEN)
        return invalid(fault, ALERT_DECODE_ERROR, "an alert is malformed");
    uint8_t level = body.at[0], alert = body.at[1];
    if (level != ALERT_LEVEL_WARNING && level != ALERT_LEVEL_FATAL)
        return invalid(fault, ALERT_ILLEGAL_PARAMETER, "an alert has an unknown level");
    bool tls13 = record_layer_is_tls13(layer); /* which ignores the level (RFC 8446, 6) */
    if (alert == ALERT_CLOSE_NOTIFY && (tls13 || level == ALERT_LEVEL_WARNING)) {
        layer->peer_closed = true;
        return OPENED_CLOSE;
    }
    if (tls13 ? alert != ALERT_USER_CANCELED : level == ALERT_LEVEL_FATAL) {
        *fault = (struct tls_fault){ alert, "the peer sent a fatal alert" };
        return OPENED_ALERT;
    }
    if (++layer->in_a_row.warnings > WARNINGS_IN_A_ROW_MAX)
        return excessive(fault, &too_many_warnings, "too many warning alerts");
    return OPENED;
}

/* `rest` is the message's one byte, and whatever follows it in the record (RFC 8446, 4.6.3 and 5.1). */
static enum open_result on_key_update(struct record_layer *layer, struct bytes rest,
                                      struct tls_fault *fault) {
    const struct tls_position *read = &layer->cursor.read;
    if (rest.len > 1)
        return invalid(fault, ALERT_UNEXPECTED_MESSAGE, "a KeyUpdate does not end its record");
    if (rest.at[0] > 1)
        return invalid(fault, ALERT_ILLEGAL_PARAMETER, "a KeyUpdate has an unknown request");
    if (!layer->unlimited_messages &&
        read->generation >= KEY_UPDATES_FREE + read->count / RECORDS_PER_KEY_UPDATE)
        return excessive(fault, &too_many_generations, "too many key updates");
    if (!record_keys_update(layer, AEAD_OPEN))
        return invalid(fault, ALERT_INTERNAL_ERROR, "the next key could not be derived");
    layer->cursor.update_owed = layer->cursor.update_owed || rest.at[0] == 1;
    layer->message.header_len = 0;
    return OPENED;
}

/* We never offer post_handshake_auth, so a CertificateRequest is unexpected too (RFC 8446, 4.6.2). */
static bool may_follow_handshake(const struct record_layer *layer, uint32_t type) {
    if (record_layer_is_tls13(layer))
        return type == MESSAGE_KEY_UPDATE || (type == MESSAGE_NEW_SESSION_TICKET && layer->is_client);
    return type == (layer->is_client ? MESSAGE_HELLO_REQUEST : MESSAGE_CLIENT_HELLO);
}

static bool is_length_of(uint32_t type, uint32_t len) {
    if (type == MESSAGE_HELLO_REQUEST) /* RFC 5246, 7.4.1.1 */
        return len == 0;
    return len > 0 && len <= (type == MESSAGE_KEY_UPDATE ? 1 : SKIPPED_MESSAGE_MAX);
}

static enum open_result check_message_header(struct record_layer *layer, struct tls_fault *fault) {
    uint32_t type = layer->message.header >> MESSAGE_LEN_BITS, len = layer->message.header & MESSAGE_LEN_MASK;
    bool tls13 = record_layer_is_tls13(layer);
    if (!may_follow_handshake(layer, type))
        return invalid(fault, ALERT_UNEXPECTED_MESSAGE, "a handshake message came after the handshake");
    if (!is_length_of(type, len))
        return invalid(fault, ALERT_DECODE_ERROR, "a handshake message has the wrong length");
    if (!tls13 && ++layer->in_a_row.warnings > WARNINGS_IN_A_ROW_MAX)
        return excessive(fault, &too_many_warnings, "too many attempts to renegotiate");
    if (!layer->unlimited_messages && ++layer->in_a_row.messages > MESSAGES_IN_A_ROW_MAX)
        return excessive(fault, &too_many_messages, "too many key updates in a row");
    return OPENED;
}

/* A ticket, since our clients never resume, or a hello or a request for one, since we never renegotiate. */
static void skip_message(struct record_layer *layer, struct reader *in) {
    struct bytes skipped = take_bytes(in, MIN(in->rest.len, layer->message.header & MESSAGE_LEN_MASK));
    layer->message.header -= (uint32_t)skipped.len;
    if ((layer->message.header & MESSAGE_LEN_MASK) > 0)
        return;
    layer->message.header_len = 0;
    layer->renegotiation_asked = !record_layer_is_tls13(layer);
}

static enum open_result on_handshake(struct record_layer *layer, struct bytes body, struct tls_fault *fault) {
    if (body.len == 0)
        return invalid(fault, ALERT_UNEXPECTED_MESSAGE, "a handshake record is empty");
    for (struct reader in = reader_of(body); in.rest.len > 0;) {
        if (layer->message.header_len < MESSAGE_HEADER_LEN) {
            layer->message.header = layer->message.header << 8 | take_u8(&in);
            if (++layer->message.header_len < MESSAGE_HEADER_LEN)
                continue;
            if (check_message_header(layer, fault) != OPENED)
                return OPENED_INVALID;
            if ((layer->message.header & MESSAGE_LEN_MASK) == 0) /* no body will come to end it */
                skip_message(layer, &in);
        } else if (layer->message.header >> MESSAGE_LEN_BITS == MESSAGE_KEY_UPDATE) {
            return on_key_update(layer, in.rest, fault);
        } else {
            skip_message(layer, &in);
        }
    }
    return OPENED;
}

static enum open_result on_content(struct record_layer *layer, struct content content, struct writer *out,
                                   struct tls_fault *fault) {
    if (content.body.len > layer->fragment_limit)
        return invalid(fault, ALERT_RECORD_OVERFLOW, "a record is too long");
    if (content.type == CONTENT_HANDSHAKE)
        return on_handshake(layer, content.body, fault);
    if (!record_layer_at_boundary(layer))
        return invalid(fault, ALERT_UNEXPECTED_MESSAGE, "a record interrupts a handshake message");
    if (content.type == CONTENT_APPLICATION_DATA)
        return on_data(layer, content.body, out, fault);
    if (content.type == CONTENT_ALERT)
        return on_alert(layer, content.body, fault);
    return invalid(fault, ALERT_UNEXPECTED_MESSAGE, "a record has an unexpected type");
}

enum open_result record_layer_open(struct record_layer *layer, const struct record *record,
                                   struct writer *out, struct tls_fault *fault) {
    if (!layer->suite || !out->at || out->overrun || record->whole.len > out->size - out->len)
        return invalid(fault, ALERT_INTERNAL_ERROR, "there is no key or no room to open a record");
    if (layer->peer_closed) { /* RFC 8446, 6.1 */
        layer->cursor.read.count++;
        return OPENED;
    }
    bool tls13 = record_layer_is_tls13(layer);
    if (tls13 && record->type != CONTENT_APPLICATION_DATA)
        return invalid(fault, ALERT_UNEXPECTED_MESSAGE, "a record is not encrypted");
    struct reader header = reader_of(bytes_after(record->whole, 1));
    if (!tls13 && take_u16(&header) != TLS_VERSION_12)
        return invalid(fault, ALERT_PROTOCOL_VERSION, "a record has the wrong version");
    struct content content;
    if (decrypt(layer, record, out->at + out->len, &content, fault) != OPENED ||
        (tls13 && strip_padding(&content, fault) != OPENED))
        return OPENED_INVALID;
    return on_content(layer, content, out, fault);
}
