#include "hagent/certs/private_key.h"

#include <openssl/bytestring.h>

#include "common/base/hash.h"

const char private_key_lacking[] = "AWS-LC lacks, such as Ed448";

EVP_PKEY *private_key_decode(struct bundle_reader *reader, struct bytes encoded) {
    const uint8_t *at = encoded.at;
    bool is_der = encoded.len > 0 && *at == (V_ASN1_CONSTRUCTED | V_ASN1_SEQUENCE);
    EVP_PKEY *key = is_der ? d2i_AutoPrivateKey(NULL, &at, (long)encoded.len) : NULL;
    BIO *input = key ? NULL : BIO_new_mem_buf(encoded.at, (ossl_ssize_t)encoded.len);
    if (input)
        key = (is_der ? d2i_PKCS8PrivateKey_bio : PEM_read_bio_PrivateKey)(input, NULL,
                                                                           bundle_give_passphrase, reader);
    BIO_free(input);
    return key;
}

void private_key_finish(struct bundle_reader *reader UNUSED) {
}

bool private_key_fetch(struct loader *loader, const char *uri UNUSED, struct bundle *bundle UNUSED) {
    return error_set(loader->error,
                     "AWS-LC lacks providers, and so PKCS#11; name a file, or use an HAgent on OpenSSL");
}

uint64_t private_key_hint(const EVP_PKEY *key) {
    uint8_t bytes[4096];
    CBB out;
    bool encoded = CBB_init_fixed(&out, bytes, sizeof bytes) && EVP_marshal_public_key(&out, key);
    ERR_clear_error();
    return encoded ? hash_bytes(bytes_of(bytes, CBB_len(&out)), 0) : 0;
}
