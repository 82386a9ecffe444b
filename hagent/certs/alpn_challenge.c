#include "hagent/certs/alpn_challenge.h"

#include <openssl/sha.h>
#include <openssl/x509v3.h>

#include "common/acme/challenges.h"
#include "common/config/names.h"
#include "common/trust/certificate.h"
#include "hagent/certs/libssl.h"

#define ACME_IDENTIFIER_OID "1.3.6.1.5.5.7.1.31"
#define ALPN_LIST "\x00\x0b\x0a" ALPN_CHALLENGE_PROTOCOL

bool alpn_challenge_is_asked(SSL *ssl, struct bytes name) {
    struct bytes offered;
    struct key_authorization unused;
    return SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_application_layer_protocol_negotiation, &offered.at,
                                     &offered.len) &&
           bytes_equal(offered, BYTES_LITERAL(ALPN_LIST)) &&
           challenges_find(CHALLENGE_TLS_ALPN, name, &unused);
}

/* A critical extension with the SHA-256 of the key authorization, as an OCTET STRING (RFC 8737, 3). */
static bool add_identifier(X509 *certificate, const char *key_authorization) {
    uint8_t der[2 + SHA256_DIGEST_LENGTH] = { V_ASN1_OCTET_STRING, SHA256_DIGEST_LENGTH };
    ASN1_OBJECT *type = OBJ_txt2obj(ACME_IDENTIFIER_OID, 1);
    ASN1_OCTET_STRING *value = ASN1_OCTET_STRING_new();
    X509_EXTENSION *extension =
        type && value && SHA256((const uint8_t *)key_authorization, strlen(key_authorization), der + 2) &&
                ASN1_OCTET_STRING_set(value, der, sizeof der)
            ? X509_EXTENSION_create_by_OBJ(NULL, type, 1, value)
            : NULL;
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    ASN1_OCTET_STRING_free(value);
    ASN1_OBJECT_free(type);
    return added;
}

bool alpn_challenge_answer(SSL *ssl, struct bytes name) {
    struct key_authorization key_authorization;
    char alternative_name[sizeof "DNS:" + HOST_NAME_MAX_LEN];
    if (!challenges_find(CHALLENGE_TLS_ALPN, name, &key_authorization))
        return false;
    (void)snprintf(alternative_name, sizeof alternative_name, "DNS:%.*s",
                   BYTES_PRINT(name_without_final_dot(name)));
    const struct certificate_extension extensions[] = { { NID_subject_alt_name, alternative_name }, { 0 } };
    X509_NAME *subject = X509_NAME_new();
    X509 *certificate = NULL;
    EVP_PKEY *key = NULL;
    struct error error;
    bool done = subject && certificate_name_add(subject, NID_commonName, "ACME challenge") &&
                certificate_mint(
                    &(struct certificate_order){ .subject = subject, .days = 1, .extensions = extensions },
                    &certificate, &key, &error) &&
                add_identifier(certificate, key_authorization.text) &&
                X509_sign(certificate, key, EVP_sha256()) > 0 && libssl_serve_only(ssl, certificate, key);
    X509_NAME_free(subject);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return done;
}
