/* The cryptography of the light client: X25519, SHA-256 and AES-128-GCM, on contexts that are made once. */
#pragma once

#include <openssl/evp.h>

#include "common/base/bytes.h"

enum { HASH_LEN = 32, SHARE_LEN = 32, KEY_LEN = 16, NONCE_LEN = 12, TAG_LEN = 16 };

struct secret { /* or a hash */
    uint8_t at[HASH_LEN];
};

struct traffic_keys {
    uint8_t key[KEY_LEN], iv[NONCE_LEN];
    uint64_t sequence;
};

static inline struct bytes secret_bytes(const struct secret *secret) {
    return bytes_of(secret->at, HASH_LEN);
}

void light_crypto_init(void);
/* Every handshake has the same client key. A server cannot profit from that, and it halves our X25519 work.
 */
struct bytes own_key_share(void);
struct secret shared_secret(struct bytes server_share);

EVP_MD_CTX *transcript_new(void);
void transcript_add(EVP_MD_CTX *transcript, struct bytes message);
struct secret transcript_hash(const EVP_MD_CTX *transcript);

/* The key schedule of RFC 8446, 7.1. */
struct secret hmac(struct secret key, struct bytes input); /* which is HKDF-Extract too */
struct secret expand_label(struct secret secret, const char *label, struct bytes context, uint8_t len);
struct secret derive_secret(struct secret secret, const char *label, const EVP_MD_CTX *transcript_or_null);
struct secret finished_mac(struct secret base_key, const EVP_MD_CTX *transcript);
struct traffic_keys traffic_keys_of(struct secret secret);

/* Seals or opens a whole record in place. Its last TAG_LEN bytes are the tag. */
void record_crypt(struct traffic_keys *keys, bool seal, uint8_t *record, size_t len);
