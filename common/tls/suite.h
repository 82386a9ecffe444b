/* The cipher suites that a record layer can carry. */
#pragma once

#include "common/tls/state.h"

enum aead { AEAD_AES_128_GCM, AEAD_AES_256_GCM, AEAD_CHACHA20_POLY1305, AEAD_COUNT };
enum tls_hash { HASH_SHA256, HASH_SHA384, HASH_COUNT };

enum { AEAD_KEY_MAX = 32, AEAD_NONCE_LEN = 12, AEAD_TAG_LEN = 16 };

struct tls_suite {
    const char *name; /* OpenSSL's */
    uint16_t version, number;
    enum aead aead;
    enum tls_hash hash;
    uint8_t key_len;
    uint8_t explicit_nonce_len; /* the part of the nonce that each record carries */
    uint8_t secret_len;         /* as in struct tls_secrets */
};

/* NULL if the suite is not ours, or not of that version. */
const struct tls_suite *tls_suite_find(uint16_t version, uint16_t number);
/* Deals a TLS 1.2 key block out to both sides (RFC 5246, 6.3). */
void tls_suite_split_key_block(const struct tls_suite *suite, struct bytes block,
                               struct tls_secrets *secrets);
