/* Authenticated encryption on contexts that belong to the thread, so that a connection keeps only raw keys.
 */
#pragma once

#include <openssl/evp.h>

#include "common/tls/suite.h"

enum aead_direction { AEAD_OPEN, AEAD_SEAL };

/* Starts one message; NULL on failure. `key` has AEAD_KEY_MAX bytes, with zeroes behind a shorter one. */
EVP_CIPHER_CTX *aead_begin(enum aead aead, enum aead_direction direction, const uint8_t *key,
                           const uint8_t *nonce, struct bytes additional_data);
/* Writes exactly as many bytes as it is given. */
MUST_CHECK bool aead_update(EVP_CIPHER_CTX *context, struct bytes input, uint8_t *out);
MUST_CHECK bool aead_finish_seal(EVP_CIPHER_CTX *context, uint8_t *tag);
MUST_CHECK bool aead_finish_open(EVP_CIPHER_CTX *context, const uint8_t *tag);

/* Wipes the key from the thread's context, if that holds it. */
void aead_forget(enum aead aead, enum aead_direction direction, const uint8_t *key);
void aead_thread_end(void);
