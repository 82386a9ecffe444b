#include "common/trust/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

enum { PEM_FILE_MAX = 64 * 1024, SERIAL_BITS = 127, CLOCK_SKEW_SECONDS = 24 * 3600 };

/* Empty if the subject has no such field; false if the field is not short text. */
static bool subject_field(const X509 *certificate, int nid, char *text, size_t size) {
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(subject, nid, -1);
    text[0] = '\0';
    if (at < 0)
        return true;
    const ASN1_STRING *value = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at));
    return bytes_to_text(bytes_of(ASN1_STRING_get0_data(value), (size_t)ASN1_STRING_length(value)), text,
                         size);
}

uint32_t certificate_name_hash(const X509_NAME *name) {
    return (uint32_t)X509_NAME_hash_ex(name, NULL, NULL, NULL);
}

bool certificate_read(const X509 *certificate, struct certified *certified, struct error *error) {
    memset(certified, 0, sizeof *certified);
    char role[16], issued[24];
    struct tm expires;
    if (!subject_field(certificate, NID_organizationalUnitName, role, sizeof role) ||
        !role_parse(role, &certified->role) ||
        !subject_field(certificate, NID_commonName, certified->node, sizeof certified->node) ||
        (certified->node[0] && !node_name_valid(certified->node)) ||
        !subject_field(certificate, NID_serialNumber, issued, sizeof issued) ||
        !ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &expires))
        return error_set(error, "its certificate names no role in the cluster; use one made by `cssl init` "
                                "or `cssl issue`");
    certified->issuer = certificate_name_hash(X509_get_issuer_name(certificate));
    certified->issued_us = strtoull(issued, NULL, 10);
    certified->issued = (time_t)(certified->issued_us / 1000000);
    certified->expires = timegm(&expires);
    const ASN1_INTEGER *number = X509_get0_serialNumber(certificate);
    struct bytes serial =
        bytes_first(bytes_of(ASN1_STRING_get0_data(number), (size_t)ASN1_STRING_length(number)),
                    sizeof certified->serial);
    bytes_copy(certified->serial + sizeof certified->serial - serial.len, serial);
    return true;
}

bool certificate_path(struct path *path, const char *folder, enum role role, const char *node,
                      struct error *error) {
    return path_format(path, error, "%s/%s%s%s.pem", folder, node ? node : "", node ? "." : "",
                       role_name(role));
}

/* The BIO borrows from `text`, which the caller frees in any case. */
static BIO *open_pem(const char *path, struct buffer *text, struct error *error) {
    if (!file_read(path, PEM_FILE_MAX, text, error))
        return NULL;
    struct bytes pem = buffer_bytes(text);
    BIO *input = BIO_new_mem_buf(pem.at ? pem.at : (const uint8_t *)"", (int)pem.len);
    if (!input)
        error_set(error, "cannot read %s: out of memory", path);
    return input;
}

static void report_missing(const char *path, const char *what, struct error *error) {
    error_set(error, "%s holds no usable %s; copy it again from the folder that `cssl init` made", path,
              what);
}

static STACK_OF(X509) * load_certificates(const char *path, bool secret, struct error *error) {
    struct buffer text = { .secret = secret };
    BIO *input = open_pem(path, &text, error);
    STACK_OF(X509) *all = input ? sk_X509_new_null() : NULL;
    for (X509 *next; all && (next = PEM_read_bio_X509(input, NULL, NULL, NULL));)
        if (!sk_X509_push(all, next))
            X509_free(next);
    if (input && sk_X509_num(all) <= 0) {
        report_missing(path, "certificate", error);
        sk_X509_free(all);
        all = NULL;
    }
    ERR_clear_error();
    BIO_free(input);
    buffer_free(&text);
    return all;
}

STACK_OF(X509) * certificate_load_all(const char *path, struct error *error) {
    return load_certificates(path, false, error);
}

X509 *certificate_load_own(const char *path, struct error *error) {
    STACK_OF(X509) *all = load_certificates(path, true, error);
    X509 *first = all ? sk_X509_shift(all) : NULL;
    sk_X509_pop_free(all, X509_free);
    return first;
}

EVP_PKEY *certificate_load_key(const char *path, struct error *error) {
    struct buffer text = { .secret = true };
    char no_passphrase[] = ""; /* without one, OpenSSL would prompt at the terminal */
    BIO *input = open_pem(path, &text, error);
    EVP_PKEY *key = input ? PEM_read_bio_PrivateKey(input, NULL, NULL, no_passphrase) : NULL;
    if (input && !key)
        report_missing(path, "private key", error);
    ERR_clear_error();
    BIO_free(input);
    buffer_free(&text);
    return key;
}

bool certificate_name_add(X509_NAME *name, int nid, const char *value) {
    return X509_NAME_add_entry_by_NID(name, nid, MBSTRING_ASC, (const unsigned char *)value, -1, -1, 0);
}

static bool set_random_serial(X509 *certificate) {
    BIGNUM *number = BN_new();
    bool ok = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));
    BN_free(number);
    return ok;
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct certificate_extension *next) {
    X509V3_CTX context = { 0 };
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    bool ok = true;
    for (; ok && next->nid; next++) {
        X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, next->nid, next->value);
        ok = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
    }
    return ok;
}

bool certificate_mint(const struct certificate_order *order, X509 **certificate, EVP_PKEY **key,
                      struct error *error) {
    *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    X509 *made = *certificate = X509_new();
    X509 *issuer = order->issuer ? order->issuer : made;
    bool ok = *key && made && X509_set_version(made, X509_VERSION_3) && set_random_serial(made) &&
              X509_set_subject_name(made, order->subject) &&
              X509_set_issuer_name(made, X509_get_subject_name(issuer)) &&
              X509_gmtime_adj(X509_getm_notBefore(made), -CLOCK_SKEW_SECONDS) &&
              X509_time_adj_ex(X509_getm_notAfter(made), (int)order->days, 0, NULL) &&
              X509_set_pubkey(made, *key) && add_extensions(made, issuer, order->extensions) &&
              X509_sign(made, order->issuer ? order->issuer_key : *key, EVP_sha256()) > 0;
    return ok || error_set(error, "cannot make a certificate: %s", error_openssl_reason());
}

bool certificate_store(const char *path, const X509 *certificate, const EVP_PKEY *key, bool replace,
                       struct error *error) {
    BIO *pem = BIO_new(BIO_s_secmem());
    bool ok = pem && (!certificate || PEM_write_bio_X509(pem, certificate)) &&
              (!key || PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL));
    if (ok) {
        char *text;
        long len = BIO_get_mem_data(pem, &text);
        ok = (replace ? file_replace : file_create)(path, bytes_of(text, (size_t)len), key ? 0600 : 0644,
                                                    error);
    } else {
        error_set(error, "cannot write %s: %s", path, error_openssl_reason());
    }
    BIO_free(pem);
    return ok;
}
