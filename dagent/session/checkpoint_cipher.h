/* Encrypts and authenticates the checkpoints that a GAgent keeps for a session. They hold cookies, and a
 * GAgent that could change one, or the cursor beside it, could have a request's body read as a request.
 *
 * A sealed part is: nonce (12 bytes), epoch (32 bits), ciphertext, tag (16 bytes). The cipher is
 * ChaCha20-Poly1305, under a key that is derived from the session's secret. An empty state only signs its
 * cursor, and goes with every HTTP/1.1 response. Its tag is SipHash-2-4-128 under a key of its own, which
 * costs a quarter as much and needs no fresh nonce. */
#pragma once

#include <openssl/types.h>

#include "common/tls/suite.h"
#include "common/wire/messages.h"

/* Which code wrote the checkpoint, so that no other is ever given it. The numbers are authenticated. */
enum stream_kind { KIND_HTTP1, KIND_HTTP2, KIND_RELAY };

enum checkpoint_part {
    PART_BASE,  /* is bound to the read position */
    PART_STATE, /* is bound to the whole cursor, and to the last base */
};

enum { SIGNING_KEY_LEN = 16 };

struct checkpoint_cipher {
    EVP_MAC_CTX *signer; /* borrowed */
    struct {
        uint8_t sealing[AEAD_KEY_MAX], signing[SIGNING_KEY_LEN];
    } keys;
    uint8_t nonce[AEAD_NONCE_LEN];      /* counts up from a random start, since every DAgent has the key */
    uint8_t base_nonce[AEAD_NONCE_LEN]; /* names the last base; zeroes if there is none */
    uint32_t epoch;
    bool has_nonce;
};

struct checkpoint_binding {
    struct session_id id;
    enum stream_kind kind;
    const struct tls_cursor *cursor;
};

/* One for each thread, which all its ciphers share. Free it with EVP_MAC_CTX_free. NULL on failure. */
EVP_MAC_CTX *checkpoint_signer_new(void);

MUST_CHECK bool checkpoint_cipher_init(struct checkpoint_cipher *cipher, EVP_MAC_CTX *signer,
                                       const struct msg_session *session, uint32_t epoch);
void checkpoint_cipher_wipe(struct checkpoint_cipher *cipher);

/* `out` has room for the plaintext and CHECKPOINT_OVERHEAD. */
MUST_CHECK bool checkpoint_seal(struct checkpoint_cipher *cipher, const struct checkpoint_binding *binding,
                                enum checkpoint_part part, struct bytes plaintext, uint8_t *out);
/* Appends the plaintext. Open the base before its state. False if the part is forged, is not from an earlier
 * epoch, or memory is short. */
MUST_CHECK bool checkpoint_open(struct checkpoint_cipher *cipher, const struct checkpoint_binding *binding,
                                enum checkpoint_part part, struct bytes sealed, struct buffer *out);
