/* kdf_prf is left out: export.c gets the key block from libssl here. */
#include "common/tls/kdf.h"

#include <openssl/hkdf.h>

static bool expand_label(const EVP_MD *hash, struct bytes secret, const struct kdf_output *output) {
    uint8_t room[KDF_INFO_MAX];
    struct writer info = writer_of(room, sizeof room);
    kdf_put_info(&info, output);
    return !info.overrun && HKDF_expand(output->at, output->len, hash, secret.at, secret.len, room, info.len);
}

bool kdf_expand_labels(enum tls_hash hash, struct bytes secret, const struct kdf_output *outputs,
                       size_t count) {
    uint8_t copy[TLS_SECRET_MAX];
    bool ok = secret.len <= sizeof copy;
    bytes_copy(copy, bytes_first(secret, sizeof copy));
    for (size_t i = 0; ok && i < count; i++)
        ok = expand_label(hash == HASH_SHA256 ? EVP_sha256() : EVP_sha384(), bytes_of(copy, secret.len),
                          &outputs[i]);
    explicit_bzero(copy, sizeof copy);
    return ok;
}

void kdf_thread_end(void) {
}
