#include "hagent/session_info.h"

#include <openssl/x509.h>

#include "common/base/metrics.h"
#include "common/trust/revocation_id.h"
#include "common/wire/messages.h"
#include "hagent/certs/libssl.h"

DEFINE_LIMIT_COUNTER(identities_too_long, "client_identity_bytes")

struct client_identity { /* the memory behind the views */
    BIO *subject, *issuer;
    unsigned char *common_name;
    char *serial;
    uint8_t sha256[SHA256_DIGEST_LENGTH];
};

/* The most specific one, in UTF-8. With a control character it counts as none, so that no reader can take
 * "admin\0.example" for "admin"; the subject still shows it, escaped. */
static bool read_common_name(const X509_NAME *subject, unsigned char **memory, struct bytes *text) {
    int last = -1;
    for (int at = -1; (at = X509_NAME_get_index_by_NID(subject, NID_commonName, at)) >= 0;)
        last = at;
    if (last < 0)
        return true;
    int len = ASN1_STRING_to_UTF8(memory, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, last)));
    for (int i = 0; i < len; i++)
        if ((*memory)[i] < ' ' || (*memory)[i] == 0x7f)
            return true;
    *text = bytes_of(*memory, (size_t)MAX(len, 0));
    return len >= 0;
}

static bool print_serial(const X509 *certificate, char **memory, struct bytes *text) {
    BIGNUM *number = ASN1_INTEGER_to_BN(X509_get0_serialNumber(certificate), NULL);
    *memory = number ? BN_bn2hex(number) : NULL;
    BN_free(number);
    *text = bytes_of_text(*memory);
    return *memory != NULL;
}

static bool identity_read(const X509 *certificate, struct client_identity *identity,
                          struct msg_session *session_info, struct error *error) {
    const X509_NAME *subject = X509_get_subject_name(certificate);
    if (!(identity->subject = revocation_print_name(subject, &session_info->client_subject)) ||
        !(identity->issuer =
              revocation_print_name(X509_get_issuer_name(certificate), &session_info->client_issuer)) ||
        !read_common_name(subject, &identity->common_name, &session_info->client_common_name) ||
        !print_serial(certificate, &identity->serial, &session_info->client_serial) ||
        X509_digest(certificate, EVP_sha256(), identity->sha256, NULL) != 1)
        return error_set(error, "its certificate cannot be read: %s", error_openssl_reason());
    session_info->client_sha256 = bytes_of(identity->sha256, sizeof identity->sha256);
    if (session_info->client_subject.len <= SESSION_INFO_NAME_MAX &&
        session_info->client_issuer.len <= SESSION_INFO_NAME_MAX &&
        session_info->client_serial.len <= SESSION_INFO_SERIAL_MAX)
        return true;
    metric_add(&identities_too_long, 1);
    return error_set(error, "its certificate has a name over %d bytes or a serial number over %d digits",
                     SESSION_INFO_NAME_MAX, SESSION_INFO_SERIAL_MAX);
}

static void identity_free(struct client_identity *identity) {
    BIO_free(identity->subject);
    BIO_free(identity->issuer);
    OPENSSL_free(identity->common_name);
    OPENSSL_free(identity->serial);
}

static bool encode(const struct msg_session *session_info, struct buffer *out) {
    size_t len = msg_session_len(session_info);
    struct writer fields = writer_of(buffer_reserve(out, len), len);
    if (!fields.at)
        return false;
    msg_session_encode(&fields, session_info);
    buffer_commit(out, fields.len);
    return true;
}

bool session_info_collect(const SSL *ssl, struct buffer *out, struct error *error) {
    const unsigned char *alpn = NULL;
    unsigned alpn_len = 0;
    SSL_get0_alpn_selected(ssl, &alpn, &alpn_len);
    struct msg_session session_info = { .sni =
                                            bytes_of_text(SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name)),
                                        .alpn = bytes_of(alpn, alpn_len),
                                        .resumed = SSL_session_reused(ssl) == 1 };
    const X509 *certificate = SSL_get_verify_result(ssl) == X509_V_OK ? SSL_get0_peer_certificate(ssl) : NULL;
    if (certificate)
        session_info.client_cas = libssl_client_cas(ssl); /* see note_cas in client_trust.c */
    struct client_identity identity = { 0 };
    bool ok = (!certificate || identity_read(certificate, &identity, &session_info, error)) &&
              (encode(&session_info, out) || error_set(error, "out of memory"));
    identity_free(&identity);
    return ok;
}
