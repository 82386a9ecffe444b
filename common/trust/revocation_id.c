#include "common/trust/revocation_id.h"

#include <openssl/sha.h>

bool revocation_id_of_text(struct bytes issuer, struct bytes serial, struct revocation_id *id) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    bool done = sum && EVP_DigestInit(sum, EVP_sha256()) && EVP_DigestUpdate(sum, serial.at, serial.len) &&
                EVP_DigestUpdate(sum, " ", 1) && EVP_DigestUpdate(sum, issuer.at, issuer.len) &&
                EVP_DigestFinal(sum, digest, NULL);
    EVP_MD_CTX_free(sum);
    if (done)
        memcpy(id->bytes, digest, sizeof id->bytes);
    return done;
}

bool revocation_id_of_serial(struct bytes issuer, const ASN1_INTEGER *serial, struct revocation_id *id) {
    BIGNUM *number = ASN1_INTEGER_to_BN(serial, NULL);
    char *text = number ? BN_bn2hex(number) : NULL;
    bool done = text && revocation_id_of_text(issuer, bytes_of_text(text), id);
    OPENSSL_free(text);
    BN_free(number);
    return done;
}

BIO *revocation_print_name(const X509_NAME *name, struct bytes *text) {
    BIO *memory = BIO_new(BIO_s_mem());
    char *at = NULL;
    if (!memory || X509_NAME_print_ex(memory, name, 0, XN_FLAG_RFC2253) < 0) {
        BIO_free(memory);
        return NULL;
    }
    long len = BIO_get_mem_data(memory, &at);
    *text = bytes_of(at, (size_t)MAX(len, 0));
    return memory;
}
