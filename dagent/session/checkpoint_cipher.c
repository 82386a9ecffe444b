#include "dagent/session/checkpoint_cipher.h"

#include <openssl/rand.h>

#include "common/tls/aead.h"
#include "common/tls/kdf.h"

_Static_assert(CHECKPOINT_OVERHEAD == AEAD_NONCE_LEN + sizeof(uint32_t) + AEAD_TAG_LEN,
               "the layout of a sealed part");

bool checkpoint_cipher_init(struct checkpoint_cipher *cipher, const struct msg_session *session,
                            uint32_t epoch) {
    const struct tls_suite *suite = tls_suite_find(session->version, session->suite);
    *cipher = (struct checkpoint_cipher){ .epoch = epoch };
    struct kdf_output key = { "cssl checkpoint", cipher->key, sizeof cipher->key };
    return suite && kdf_expand_labels(suite->hash, session->server_secret, &key, 1) &&
           RAND_bytes(cipher->nonce, sizeof cipher->nonce) == 1;
}

void checkpoint_cipher_wipe(struct checkpoint_cipher *cipher) {
    aead_forget(AEAD_CHACHA20_POLY1305, AEAD_SEAL, cipher->key);
    aead_forget(AEAD_CHACHA20_POLY1305, AEAD_OPEN, cipher->key);
    explicit_bzero(cipher, sizeof *cipher);
}

/* The cursor's `update_owed` is left out, because the GAgent sets it after the loss of a link. */
static EVP_CIPHER_CTX *begin(const struct checkpoint_cipher *cipher, const struct checkpoint_binding *binding,
                             enum checkpoint_part part, enum aead_direction direction, const uint8_t *nonce,
                             uint32_t epoch) {
    uint8_t room[96];
    struct writer data = writer_of(room, sizeof room);
    put_u8(&data, (uint8_t)part);
    put_u8(&data, (uint8_t)binding->kind);
    put_session_id(&data, binding->id);
    put_u32(&data, epoch);
    put_position(&data, binding->cursor->read);
    if (part == PART_STATE) {
        put_position(&data, binding->cursor->write);
        put_bytes(&data, bytes_of(cipher->base_nonce, AEAD_NONCE_LEN));
    }
    return aead_begin(AEAD_CHACHA20_POLY1305, direction, cipher->key, nonce, bytes_of(room, data.len));
}

bool checkpoint_seal(struct checkpoint_cipher *cipher, const struct checkpoint_binding *binding,
                     enum checkpoint_part part, struct bytes plaintext, uint8_t *out) {
    for (size_t i = 0; i < AEAD_NONCE_LEN && ++cipher->nonce[i] == 0; i++)
        ;
    struct writer head = writer_of(out, CHECKPOINT_OVERHEAD);
    put_bytes(&head, bytes_of(cipher->nonce, AEAD_NONCE_LEN));
    put_u32(&head, cipher->epoch);
    if (part == PART_BASE)
        memcpy(cipher->base_nonce, cipher->nonce, AEAD_NONCE_LEN);
    EVP_CIPHER_CTX *context = begin(cipher, binding, part, AEAD_SEAL, cipher->nonce, cipher->epoch);
    return context && aead_update(context, plaintext, out + head.len) &&
           aead_finish_seal(context, out + head.len + plaintext.len);
}

bool checkpoint_open(struct checkpoint_cipher *cipher, const struct checkpoint_binding *binding,
                     enum checkpoint_part part, struct bytes sealed, struct buffer *out) {
    if (sealed.len < CHECKPOINT_OVERHEAD)
        return false;
    struct reader in = reader_of(sealed);
    struct bytes nonce = take_bytes(&in, AEAD_NONCE_LEN);
    uint32_t epoch = take_u32(&in);
    struct bytes ciphertext = take_bytes(&in, sealed.len - CHECKPOINT_OVERHEAD);
    uint8_t *room = epoch < cipher->epoch ? buffer_reserve(out, ciphertext.len) : NULL;
    EVP_CIPHER_CTX *context = room ? begin(cipher, binding, part, AEAD_OPEN, nonce.at, epoch) : NULL;
    if (!context || !aead_update(context, ciphertext, room) || !aead_finish_open(context, in.rest.at))
        return false;
    buffer_commit(out, ciphertext.len);
    if (part == PART_BASE)
        bytes_copy(cipher->base_nonce, nonce);
    return true;
}
