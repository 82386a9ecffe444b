#include "dagent/session/checkpoint_cipher.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include "common/tls/aead.h"
#include "common/tls/kdf.h"

_Static_assert(CHECKPOINT_OVERHEAD == AEAD_NONCE_LEN + sizeof(uint32_t) + AEAD_TAG_LEN,
               "the layout of a sealed part");

enum { CONTEXT_MAX = 96 };

EVP_MAC_CTX *checkpoint_signer_new(void) {
    EVP_MAC *siphash = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_SIPHASH, NULL);
    EVP_MAC_CTX *signer = siphash ? EVP_MAC_CTX_new(siphash) : NULL;
    EVP_MAC_free(siphash);
    return signer;
}

bool checkpoint_cipher_init(struct checkpoint_cipher *cipher, EVP_MAC_CTX *signer,
                            const struct msg_session *session, uint32_t epoch) {
    const struct tls_suite *suite = tls_suite_find(session->version, session->suite);
    *cipher = (struct checkpoint_cipher){ .signer = signer, .epoch = epoch };
    struct kdf_output keys = { "cssl checkpoint", (uint8_t *)&cipher->keys, sizeof cipher->keys };
    return suite && kdf_expand_labels(suite->hash, session->server_secret, &keys, 1);
}

void checkpoint_cipher_wipe(struct checkpoint_cipher *cipher) {
    aead_forget(AEAD_CHACHA20_POLY1305, AEAD_SEAL, cipher->keys.sealing);
    aead_forget(AEAD_CHACHA20_POLY1305, AEAD_OPEN, cipher->keys.sealing);
    explicit_bzero(cipher, sizeof *cipher);
}

/* What a part is bound to. The cursor's `update_owed` is left out, because the GAgent sets it after the loss
 * of a link. */
static struct bytes context_of(const struct checkpoint_cipher *cipher,
                               const struct checkpoint_binding *binding, enum checkpoint_part part,
                               uint32_t epoch, uint8_t room[CONTEXT_MAX]) {
    struct writer data = writer_of(room, CONTEXT_MAX);
    put_u8(&data, (uint8_t)part);
    put_u8(&data, (uint8_t)binding->kind);
    put_session_id(&data, binding->id);
    put_u32(&data, epoch);
    put_position(&data, binding->cursor->read);
    if (part == PART_STATE) {
        put_position(&data, binding->cursor->write);
        put_bytes(&data, bytes_of(cipher->base_nonce, AEAD_NONCE_LEN));
    }
    return bytes_of(room, data.len);
}

static bool is_signature(enum checkpoint_part part, size_t len) {
    return part == PART_STATE && len == 0;
}

static bool sign(const struct checkpoint_cipher *cipher, const uint8_t *nonce, struct bytes context,
                 uint8_t tag[AEAD_TAG_LEN]) {
    static const uint8_t no_key[SIGNING_KEY_LEN];
    size_t len = 0;
    bool ok = EVP_MAC_init(cipher->signer, cipher->keys.signing, SIGNING_KEY_LEN, NULL) == 1 &&
              EVP_MAC_update(cipher->signer, nonce, AEAD_NONCE_LEN) == 1 &&
              EVP_MAC_update(cipher->signer, context.at, context.len) == 1 &&
              EVP_MAC_final(cipher->signer, tag, &len, AEAD_TAG_LEN) == 1 && len == AEAD_TAG_LEN;
    return EVP_MAC_init(cipher->signer, no_key, sizeof no_key, NULL) == 1 && ok; /* which wipes the key */
}

static bool verify(const struct checkpoint_cipher *cipher, const uint8_t *nonce, struct bytes context,
                   const uint8_t *tag) {
    uint8_t expected[AEAD_TAG_LEN];
    return sign(cipher, nonce, context, expected) && CRYPTO_memcmp(tag, expected, sizeof expected) == 0;
}

static bool advance_nonce(struct checkpoint_cipher *cipher) {
    cipher->has_nonce = cipher->has_nonce || RAND_bytes(cipher->nonce, sizeof cipher->nonce) == 1;
    for (size_t i = 0; i < AEAD_NONCE_LEN && ++cipher->nonce[i] == 0; i++)
        ;
    return cipher->has_nonce;
}

bool checkpoint_seal(struct checkpoint_cipher *cipher, const struct checkpoint_binding *binding,
                     enum checkpoint_part part, struct bytes plaintext, uint8_t *out) {
    if (!is_signature(part, plaintext.len) && !advance_nonce(cipher))
        return false;
    struct writer head = writer_of(out, CHECKPOINT_OVERHEAD);
    put_bytes(&head, bytes_of(cipher->nonce, AEAD_NONCE_LEN));
    put_u32(&head, cipher->epoch);
    if (part == PART_BASE)
        memcpy(cipher->base_nonce, cipher->nonce, AEAD_NONCE_LEN);
    uint8_t room[CONTEXT_MAX], *tag = out + head.len + plaintext.len;
    struct bytes context = context_of(cipher, binding, part, cipher->epoch, room);
    if (is_signature(part, plaintext.len))
        return sign(cipher, cipher->nonce, context, tag);
    EVP_CIPHER_CTX *aead =
        aead_begin(AEAD_CHACHA20_POLY1305, AEAD_SEAL, cipher->keys.sealing, cipher->nonce, context);
    return aead && aead_update(aead, plaintext, out + head.len) && aead_finish_seal(aead, tag);
}

bool checkpoint_open(struct checkpoint_cipher *cipher, const struct checkpoint_binding *binding,
                     enum checkpoint_part part, struct bytes sealed, struct buffer *out) {
    if (sealed.len < CHECKPOINT_OVERHEAD)
        return false;
    struct reader in = reader_of(sealed);
    struct bytes nonce = take_bytes(&in, AEAD_NONCE_LEN);
    uint32_t epoch = take_u32(&in);
    struct bytes ciphertext = take_bytes(&in, sealed.len - CHECKPOINT_OVERHEAD);
    if (epoch >= cipher->epoch)
        return false;
    uint8_t room[CONTEXT_MAX];
    struct bytes context = context_of(cipher, binding, part, epoch, room);
    if (is_signature(part, ciphertext.len))
        return verify(cipher, nonce.at, context, in.rest.at);
    uint8_t *plaintext = buffer_reserve(out, ciphertext.len);
    EVP_CIPHER_CTX *aead =
        plaintext ? aead_begin(AEAD_CHACHA20_POLY1305, AEAD_OPEN, cipher->keys.sealing, nonce.at, context)
                  : NULL;
    if (!aead || !aead_update(aead, ciphertext, plaintext) || !aead_finish_open(aead, in.rest.at))
        return false;
    buffer_commit(out, ciphertext.len);
    if (part == PART_BASE)
        bytes_copy(cipher->base_nonce, nonce);
    return true;
}
