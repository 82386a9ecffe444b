#include "cli/acme/chain.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "cli/acme/jws.h"
#include "common/trust/certificate.h"
#include "hagent/certs/loader.h"

enum { CHAIN_MAX = 16, COMMON_NAME_MAX = 64, SHORT_DER_HEADER_LEN = 2, SHORT_DER_MAX = 129 };

static bool add_name(X509_REQ *request, struct arena *arena, const char *name) {
    const char *value = arena_printf(arena, "DNS:%s", name);
    X509_EXTENSION *extension = value ? X509V3_EXT_nconf_nid(NULL, NULL, NID_subject_alt_name, value) : NULL;
    STACK_OF(X509_EXTENSION) *extensions = NULL;
    X509_NAME *subject = X509_NAME_new();
    bool done = extension && subject && X509v3_add_ext(&extensions, extension, -1) &&
                X509_REQ_add_extensions(request, extensions) &&
                (strlen(name) > COMMON_NAME_MAX || certificate_name_add(subject, NID_commonName, name)) &&
                X509_REQ_set_subject_name(request, subject);
    X509_NAME_free(subject);
    X509_EXTENSION_free(extension);
    sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
    return done;
}

char *chain_request(struct arena *arena, EVP_PKEY *key, const char *name) {
    X509_REQ *request = X509_REQ_new();
    uint8_t *der = NULL;
    int len = request && X509_REQ_set_pubkey(request, key) && add_name(request, arena, name) &&
                      X509_REQ_sign(request, key, EVP_sha256()) > 0
                  ? i2d_X509_REQ(request, &der)
                  : 0;
    char *text = len > 0 ? base64url_encode(arena, bytes_of(der, (size_t)len)) : NULL;
    OPENSSL_free(der);
    X509_REQ_free(request);
    return text;
}

static void set_renewal_id(X509 *leaf, struct issued *issued) {
    const ASN1_OCTET_STRING *key_id = X509_get0_authority_key_id(leaf);
    uint8_t *serial = NULL;
    int len = i2d_ASN1_INTEGER(X509_get0_serialNumber(leaf), &serial);
    struct arena arena = { 0 };
    if (key_id && len > SHORT_DER_HEADER_LEN && len <= SHORT_DER_MAX) {
        const char *issuer = base64url_encode(
            &arena, bytes_of(ASN1_STRING_get0_data(key_id), (size_t)ASN1_STRING_length(key_id)));
        const char *number =
            base64url_encode(&arena, bytes_after(bytes_of(serial, (size_t)len), SHORT_DER_HEADER_LEN));
        if (issuer && number)
            bytes_to_text(bytes_of_text(arena_printf(&arena, "%s.%s", issuer, number)), issued->renewal_id,
                          RENEWAL_ID_SIZE);
    }
    arena_free(&arena);
    OPENSSL_free(serial);
}

static bool check_leaf(X509 *leaf, EVP_PKEY *key, const char *name, struct issued *issued,
                       struct error *error) {
    if (X509_check_private_key(leaf, key) != 1)
        return error_set(error, "it is not for our key");
    /* Without wildcards the names must be equal, which is right for a wildcard name too. */
    if (X509_check_host(leaf, name, 0, X509_CHECK_FLAG_NO_WILDCARDS, NULL) != 1)
        return error_set(error, "it is not for %s", name);
    *issued = (struct issued){ .starts_ms = (int64_t)loader_time(X509_get0_notBefore(leaf)) * 1000,
                               .expires_ms = (int64_t)loader_time(X509_get0_notAfter(leaf)) * 1000 };
    set_renewal_id(leaf, issued);
    return (issued->starts_ms > 0 && issued->starts_ms < issued->expires_ms) ||
           error_set(error, "its dates are wrong");
}

static bool copy_chain(BIO *in, BIO *out, EVP_PKEY *key, const char *name, struct issued *issued,
                       struct error *error) {
    char no_passphrase[] = "";
    int count = 0;
    bool done = true;
    for (X509 *next; done && (next = PEM_read_bio_X509(in, NULL, NULL, no_passphrase)); count++) {
        done = (count > 0 || check_leaf(next, key, name, issued, error)) &&
               (count < CHAIN_MAX || error_set(error, "its chain is longer than %d", CHAIN_MAX)) &&
               (PEM_write_bio_X509(out, next) || error_set(error, "out of memory"));
        X509_free(next);
    }
    bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    return done && ((count > 0 && at_end) || error_set(error, "it is not a whole chain in PEM"));
}

bool chain_accept(struct bytes pem, EVP_PKEY *key, const char *name, struct issued *issued,
                  struct buffer *bundle, struct error *error) {
    BIO *in = BIO_new_mem_buf(pem.len > 0 ? (const void *)pem.at : "", (int)pem.len),
        *out = BIO_new(BIO_s_secmem());
    bool done = ((in && out && PEM_write_bio_PrivateKey(out, key, NULL, NULL, 0, NULL, NULL)) ||
                 error_set(error, "out of memory")) &&
                copy_chain(in, out, key, name, issued, error);
    if (done) {
        char *text;
        long len = BIO_get_mem_data(out, &text);
        done = buffer_append(bundle, bytes_of(text, (size_t)len)) || error_set(error, "out of memory");
    }
    BIO_free(in);
    BIO_free(out);
    ERR_clear_error();
    return done;
}
