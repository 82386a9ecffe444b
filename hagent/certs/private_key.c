#include "hagent/certs/private_key.h"

#include <openssl/core_names.h>
#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/store.h>
#include <openssl/ui.h>

#include "common/base/hash.h"

const char private_key_lacking[] = "OpenSSL lacks";

EVP_PKEY *private_key_decode(struct bundle_reader *reader, struct bytes encoded) {
    if (!reader->decoder)
        reader->decoder =
            OSSL_DECODER_CTX_new_for_pkey(&reader->decoded, NULL, NULL, NULL, EVP_PKEY_KEYPAIR, NULL, NULL);
    reader->decoded = NULL;
    if (reader->decoder &&
        OSSL_DECODER_CTX_set_pem_password_cb(reader->decoder, bundle_give_passphrase, reader))
        OSSL_DECODER_from_data(reader->decoder, &encoded.at, &encoded.len);
    return reader->decoded;
}

void private_key_finish(struct bundle_reader *reader) {
    OSSL_DECODER_CTX_free(reader->decoder);
}

static bool take_stored_keys(struct loader *loader, OSSL_STORE_CTX *store, struct bundle *bundle) {
    bool done = true;
    OSSL_STORE_expect(store, OSSL_STORE_INFO_PKEY);
    for (OSSL_STORE_INFO *info; done && !OSSL_STORE_eof(store) && (info = OSSL_STORE_load(store));) {
        if (OSSL_STORE_INFO_get_type(info) == OSSL_STORE_INFO_PKEY)
            done = bundle_add_key(&loader->reader, bundle, OSSL_STORE_INFO_get1_PKEY(info));
        OSSL_STORE_INFO_free(info);
    }
    return done || loader_out_of_memory(loader);
}

bool private_key_fetch(struct loader *loader, const char *uri, struct bundle *bundle) {
    struct bundle_reader *reader = &loader->reader;
    reader->passphrase_asked = false;
    UI_METHOD *asker = UI_UTIL_wrap_read_pem_callback(bundle_give_passphrase, 0);
    OSSL_STORE_CTX *store = asker ? OSSL_STORE_open(uri, asker, reader, NULL, NULL) : NULL;
    bool opened = store, done = !opened || take_stored_keys(loader, store, bundle);
    OSSL_STORE_close(store);
    UI_destroy_method(asker);
    ERR_clear_error();
    if (!done || bundle->key_count > 0)
        return done;
    if (reader->passphrase_asked)
        return bundle_explain_passphrase(reader, loader->error);
    if (opened)
        return error_set(loader->error, "no private key is there; check the URI and the provider's settings");
    return error_set(loader->error,
                     "it cannot be opened; check the URI, and that OpenSSL's config activates its provider");
}

uint64_t private_key_hint(const EVP_PKEY *key) {
    uint8_t bytes[2048];
    size_t len = 0;
    BIGNUM *number = NULL;
    if (EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_RSA_N, &number) ||
        EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_EC_PUB_X, &number))
        len = BN_num_bytes(number) <= (int)sizeof bytes ? (size_t)BN_bn2bin(number, bytes) : 0;
    else if (!EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PUB_KEY, bytes, sizeof bytes, &len))
        len = 0;
    BN_free(number);
    ERR_clear_error();
    return len > 0 ? hash_bytes(bytes_of(bytes, len), 0) : 0;
}
