#include "common/tls/kdf.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/params.h>

static const char *const hash_names[HASH_COUNT] = { [HASH_SHA256] = "SHA2-256", [HASH_SHA384] = "SHA2-384" };

/* Kept, because finding the algorithms by name costs as much as a derivation. */
static _Thread_local EVP_KDF_CTX *expanders[HASH_COUNT];

static OSSL_PARAM param_of(const char *name, struct bytes value) {
    return OSSL_PARAM_construct_octet_string(name, (void *)value.at, value.len);
}

static EVP_KDF_CTX *context_new(const char *algorithm, enum tls_hash hash, OSSL_PARAM setting) {
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, algorithm, NULL);
    EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
    EVP_KDF_free(kdf);
    OSSL_PARAM params[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)hash_names[hash], 0),
        setting,
        OSSL_PARAM_END,
    };
    if (context && EVP_KDF_CTX_set_params(context, params) == 1)
        return context;
    EVP_KDF_CTX_free(context);
    return NULL;
}

static bool set_key(EVP_KDF_CTX *context, struct bytes key) { /* which wipes the one before */
    OSSL_PARAM params[] = { param_of(OSSL_KDF_PARAM_KEY, key), OSSL_PARAM_END };
    return EVP_KDF_CTX_set_params(context, params) == 1;
}

static bool expand_label(EVP_KDF_CTX *context, const struct kdf_output *output) {
    uint8_t room[KDF_INFO_MAX];
    struct writer info = writer_of(room, sizeof room);
    kdf_put_info(&info, output);
    OSSL_PARAM params[] = { param_of(OSSL_KDF_PARAM_INFO, bytes_of(room, info.len)), OSSL_PARAM_END };
    return !info.overrun && EVP_KDF_derive(context, output->at, output->len, params) == 1;
}

bool kdf_expand_labels(enum tls_hash hash, struct bytes secret, const struct kdf_output *outputs,
                       size_t count) {
    static const uint8_t no_secret[TLS_SECRET_MAX];
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    if (!expanders[hash])
        expanders[hash] =
            context_new(OSSL_KDF_NAME_HKDF, hash, OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode));
    EVP_KDF_CTX *context = expanders[hash];
    if (!context)
        return false;
    bool ok = set_key(context, secret);
    for (size_t i = 0; ok && i < count; i++)
        ok = expand_label(context, &outputs[i]);
    if (!set_key(context, bytes_of(no_secret, sizeof no_secret))) {
        EVP_KDF_CTX_free(context);
        expanders[hash] = NULL;
    }
    return ok;
}

bool kdf_prf(enum tls_hash hash, struct bytes secret, struct bytes seed, uint8_t *out, size_t len) {
    EVP_KDF_CTX *context = context_new(OSSL_KDF_NAME_TLS1_PRF, hash, param_of(OSSL_KDF_PARAM_SECRET, secret));
    OSSL_PARAM params[] = { param_of(OSSL_KDF_PARAM_SEED, seed), OSSL_PARAM_END };
    bool ok = context && EVP_KDF_derive(context, out, len, params) == 1;
    EVP_KDF_CTX_free(context);
    return ok;
}

void kdf_thread_end(void) {
    for (size_t i = 0; i < HASH_COUNT; i++) {
        EVP_KDF_CTX_free(expanders[i]);
        expanders[i] = NULL;
    }
}
