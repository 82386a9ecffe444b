/* The record layer of TLS 1.3 and 1.2 for a connection whose handshake is over. It keeps only raw keys: the
 * cipher contexts belong to the thread, and are keyed as needed. It serves clients' sessions, our links, and
 * connections to backends. */
#pragma once

#include "common/tls/record.h"
#include "common/tls/suite.h"

/* RFC 8446, 6 */
enum tls_alert {
    ALERT_CLOSE_NOTIFY = 0,
    ALERT_UNEXPECTED_MESSAGE = 10,
    ALERT_BAD_RECORD_MAC = 20,
    ALERT_RECORD_OVERFLOW = 22,
    ALERT_CERTIFICATE_REVOKED = 44,
    ALERT_ILLEGAL_PARAMETER = 47,
    ALERT_DECODE_ERROR = 50,
    ALERT_PROTOCOL_VERSION = 70,
    ALERT_INTERNAL_ERROR = 80,
    ALERT_USER_CANCELED = 90,
    ALERT_NO_RENEGOTIATION = 100,
};

enum {
    /* The most of each that a peer may send without application data between them. */
    EMPTY_RECORDS_IN_A_ROW_MAX = 32,
    WARNINGS_IN_A_ROW_MAX = 4,
    MESSAGES_IN_A_ROW_MAX = 32, /* KeyUpdates and tickets; data in either direction ends the row */
    /* Starting at a cursor takes one derivation per generation. So a peer gets KEY_UPDATES_FREE, and one more
     * per RECORDS_PER_KEY_UPDATE that it sends, and no layer starts past GENERATION_MAX. */
    KEY_UPDATES_FREE = 2048,
    RECORDS_PER_KEY_UPDATE = 1 << 20,
    GENERATION_MAX = 4096,
    /* Just under 2^24.5 (RFC 8446, 5.5; RFC 9325, 4.4). TLS 1.3 then changes its key; TLS 1.2 must end. */
    GCM_RECORDS_PER_KEY = 23700000,
};

struct record_keys {
    uint8_t secret[TLS_SECRET_MAX], key[AEAD_KEY_MAX], iv[AEAD_NONCE_LEN];
};

struct record_layer {
    struct tls_cursor cursor; /* others may read it; only the record layer writes it */
    const struct tls_suite *suite;
    uint16_t fragment_limit;
    bool is_client, peer_closed;
    bool renegotiation_asked; /* its hello has been dropped; the owner clears this, and answers */
    /* An owner may set this if it bounds its own reads, and moves only by record_layer_snapshot. Tickets and
     * KeyUpdates then cost no more than data does, and are not counted. */
    bool unlimited_messages;
    struct {
        uint8_t empty_records, warnings, messages;
    } in_a_row;
    struct { /* the handshake message that is being read */
        uint8_t header_len;
        uint32_t header; /* its type, then the length of the body that is yet to come */
    } message;
    struct record_keys read, write;
};

/* Starts at `cursor`, whose `read` is what `side` reads. False if the suite is not ours or a value is absurd.
 */
MUST_CHECK bool record_layer_init(struct record_layer *layer, const struct tls_secrets *secrets,
                                  enum tls_side side, const struct tls_cursor *cursor);
/* Wipes the keys, the thread's cipher contexts included if they hold them. */
void record_layer_wipe(struct record_layer *layer);
/* Frees the calling thread's cipher contexts; a thread calls it before it ends. */
void record_layer_thread_end(void);

/* The keys now in use, as secrets for a cursor of generation 0: how a link passes to another process. */
void record_layer_snapshot(const struct record_layer *layer, enum tls_side side, struct tls_secrets *secrets,
                           struct tls_cursor *cursor);

/* False while a handshake message is half read, which a cursor cannot express. */
bool record_layer_at_boundary(const struct record_layer *layer);

/* The most that sealing `plaintext_len` bytes can yield, KeyUpdates and one closing alert included. */
size_t record_layer_sealed_max(const struct record_layer *layer, size_t plaintext_len);

/* Seals the parts, joined, into as few records as may be, and none for no bytes. A KeyUpdate goes first when
 * one is owed or the key has reached its limit. `out` overlaps no part, and never holds plaintext. On
 * failure, give up. */
MUST_CHECK bool record_layer_seal(struct record_layer *layer, const struct bytes *parts, size_t part_count,
                                  struct writer *out);
/* The same in TLS 1.3, but the first byte gets a record of its own, which fills `first`. It is an error if
 * the key would change meanwhile, which record_layer_keeps_key tells. */
enum { ONE_BYTE_RECORD_LEN = RECORD_HEADER_LEN + 2 + AEAD_TAG_LEN };
MUST_CHECK bool record_layer_seal_split(struct record_layer *layer, const struct bytes *parts,
                                        size_t part_count, struct writer *first, struct writer *out);
bool record_layer_keeps_key(const struct record_layer *layer, size_t plaintext_len);
/* Seals one record of application data that holds no byte. */
MUST_CHECK bool record_layer_seal_empty(struct record_layer *layer, struct writer *out);
/* Every alert but close_notify, user_canceled and no_renegotiation is fatal. */
MUST_CHECK bool record_layer_seal_alert(struct record_layer *layer, enum tls_alert alert, struct writer *out);

enum open_result {
    OPENED,         /* application data, if any, was appended */
    OPENED_CLOSE,   /* close_notify: the peer will send no more */
    OPENED_ALERT,   /* the peer gave up, with the alert in `fault` */
    OPENED_INVALID, /* send the alert in `fault`, and give up */
};

struct tls_fault {
    uint8_t alert;
    const char *reason; /* constant text */
};

/* Opens one record, and handles its padding, KeyUpdates and alerts. `out` needs room for the whole record,
 * and does not overlap it. Records behind a close_notify are counted and ignored. */
enum open_result record_layer_open(struct record_layer *layer, const struct record *record,
                                   struct writer *out, struct tls_fault *fault);
