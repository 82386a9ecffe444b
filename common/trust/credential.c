#include "common/trust/credential.h"

#include <openssl/err.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/tls/export.h"
#include "common/wire/fields.h"

#define LINK_SUITES "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define LINK_GROUPS "X25519:P-256"
#define LINK_SIGNATURES "ecdsa_secp256r1_sha256"
#define RENEWAL "renew it with `cssl init --renew` or `cssl issue`"

enum { PEER_CHAIN_MAX = 8 * 1024 };

struct credential {
    _Atomic unsigned references;
    struct certified certified;
    X509 *certificate;
    EVP_PKEY *key;
    SSL_CTX *context; /* its store holds the CAs */
    uint32_t *issuers;
    size_t issuer_count;
};

/* Everything that matters is set here, because SSL_CTX_new has applied the system's openssl.cnf. */
static bool configure(SSL_CTX *context) {
    SSL_CTX_clear_options(context, SSL_CTX_get_options(context));
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION | SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_max_cert_list(context, PEER_CHAIN_MAX);
    tls_export_enable(context);
    bool hybrid = SSL_CTX_set1_groups_list(context, "X25519MLKEM768:" LINK_GROUPS); /* from OpenSSL 3.5 */
    ERR_clear_error();
    return (hybrid || SSL_CTX_set1_groups_list(context, LINK_GROUPS)) &&
           SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, LINK_SUITES) &&
           SSL_CTX_set1_sigalgs_list(context, LINK_SIGNATURES) &&
           SSL_CTX_set1_client_sigalgs_list(context, LINK_SIGNATURES) &&
           SSL_CTX_set_num_tickets(context, 0) && SSL_CTX_set0_verify_cert_store(context, NULL);
}

static bool make_context(struct credential *credential, const char *folder, struct error *error) {
    struct path path;
    STACK_OF(X509) *trusted =
        path_format(&path, error, "%s/ca.pem", folder) ? certificate_load_all(path.text, error) : NULL;
    if (!trusted)
        return false;
    credential->context = SSL_CTX_new(TLS_method());
    credential->issuers = calloc((size_t)sk_X509_num(trusted), sizeof *credential->issuers);
    bool ok = credential->context && credential->issuers && configure(credential->context);
    for (int i = 0; ok && i < sk_X509_num(trusted); i++) {
        X509 *authority = sk_X509_value(trusted, i);
        credential->issuers[credential->issuer_count++] =
            certificate_name_hash(X509_get_subject_name(authority));
        ok = X509_STORE_add_cert(SSL_CTX_get_cert_store(credential->context), authority);
    }
    sk_X509_pop_free(trusted, X509_free);
    return ok || error_set(error, "cannot set up TLS for links: %s", error_openssl_reason());
}

/* An X509_V_ code. */
static int verify(const struct credential *credential, X509 *certificate, unsigned long flags) {
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    int verdict = X509_V_ERR_OUT_OF_MEM;
    if (check && X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(credential->context), certificate, NULL)) {
        X509_STORE_CTX_set_flags(check, flags);
        if (X509_verify_cert(check) == 1)
            verdict = X509_V_OK;
        else if (X509_STORE_CTX_get_error(check) != X509_V_OK)
            verdict = X509_STORE_CTX_get_error(check);
    }
    X509_STORE_CTX_free(check);
    ERR_clear_error();
    return verdict;
}

static bool explain_verdict(long verdict, struct error *error) {
    switch (verdict) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return error_set(error, "its certificate has expired; " RENEWAL);
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return error_set(error, "its certificate is not valid yet; check the machines' clocks");
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        return error_set(error, "its certificate is from another CA; give every member ca.pem and a "
                                "credential from the same `cssl init`");
    default:
        return error_set(error, "its certificate is not valid: %s; " RENEWAL,
                         X509_verify_cert_error_string(verdict));
    }
}

static bool check_own(struct credential *credential, enum role role, const char *node, struct error *error) {
    const struct certified *own = &credential->certified;
    int verdict = verify(credential, credential->certificate, 0);
    if (verdict != X509_V_OK)
        return explain_verdict(verdict, error);
    if (!certificate_read(credential->certificate, &credential->certified, error))
        return false;
    if (own->role != role)
        return error_set(error, "it has the wrong role, %s; use a credential for the role %s",
                         role_name(own->role), role_name(role));
    if (own->node[0] && node && strcmp(own->node, node) != 0)
        return error_set(error, "it was issued to %s, not %s; pass --name %s, or run `cssl issue` for %s",
                         own->node, node, own->node, node);
    return (SSL_CTX_use_certificate(credential->context, credential->certificate) &&
            SSL_CTX_use_PrivateKey(credential->context, credential->key) &&
            SSL_CTX_check_private_key(credential->context)) ||
           error_set(error, "its key does not fit its certificate (%s); " RENEWAL, error_openssl_reason());
}

static bool choose_file(struct path *path, const char *folder, enum role role, const char *node,
                        struct error *error) {
    if (!folder)
        return error_set(error, "the config names no credentials; run `cssl init creds`, and put "
                                "`credentials = creds` under [cluster]");
    if (node && certificate_path(path, folder, role, node, error) && file_exists(path->text))
        return true;
    if (!certificate_path(path, folder, role, NULL, error))
        return false;
    return file_exists(path->text) ||
           error_set(error,
                     "the %s's credential %s is missing; make it with `cssl init`, or copy it from "
                     "where that was run",
                     role_name(role), path->text);
}

static bool load(struct credential *credential, const char *folder, enum role role, const char *node,
                 struct error *error) {
    struct path path;
    if (!choose_file(&path, folder, role, node, error))
        return false;
    credential->certificate = certificate_load_own(path.text, error);
    credential->key = credential->certificate ? certificate_load_key(path.text, error) : NULL;
    return credential->key && make_context(credential, folder, error) &&
           (check_own(credential, role, node, error) || error_prefix(error, "%s: ", path.text));
}

static void credential_free(struct credential *credential) {
    SSL_CTX_free(credential->context);
    X509_free(credential->certificate);
    EVP_PKEY_free(credential->key);
    free(credential->issuers);
    free(credential);
}

struct credential *credential_load(const char *folder, enum role role, const char *node,
                                   struct error *error) {
    struct credential *credential = calloc(1, sizeof *credential);
    if (!credential) {
        error_set(error, "cannot load the credential: out of memory");
        return NULL;
    }
    credential->references = 1;
    if (load(credential, folder, role, node, error))
        return credential;
    credential_free(credential);
    return NULL;
}

struct credential *credential_ref(struct credential *credential) {
    credential->references++;
    return credential;
}

void credential_unref(struct credential *credential) {
    if (credential && --credential->references == 0)
        credential_free(credential);
}

const struct certified *credential_certified(const struct credential *credential) {
    return &credential->certified;
}

SSL_CTX *credential_context(const struct credential *credential) {
    return credential->context;
}

bool credential_trusts_issuer(const struct credential *credential, uint32_t issuer) {
    for (size_t i = 0; i < credential->issuer_count; i++)
        if (credential->issuers[i] == issuer)
            return true;
    return false;
}

bool credential_sign(const struct credential *credential, const char *purpose, struct bytes text,
                     struct writer *out) {
    uint8_t signature[128], *signer = NULL;
    size_t signature_len = sizeof signature;
    int signer_len = i2d_X509(credential->certificate, &signer);
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    bool ok = signer_len > 0 && digest &&
              EVP_DigestSignInit(digest, NULL, EVP_sha256(), NULL, credential->key) == 1 &&
              EVP_DigestSignUpdate(digest, purpose, strlen(purpose) + 1) == 1 &&
              EVP_DigestSignUpdate(digest, text.at, text.len) == 1 &&
              EVP_DigestSignFinal(digest, signature, &signature_len) == 1;
    if (ok) {
        put_blob(out, bytes_of(signer, (size_t)signer_len));
        put_blob(out, bytes_of(signature, signature_len));
    }
    EVP_MD_CTX_free(digest);
    OPENSSL_free(signer);
    return ok && !out->overrun;
}

bool credential_verify(const struct credential *credential, const struct signed_text *signed_text,
                       struct certified *signer) {
    const uint8_t *der = signed_text->signer.at;
    X509 *certificate = der ? d2i_X509(NULL, &der, (long)signed_text->signer.len) : NULL;
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    struct error ignored;
    bool ok = certificate && digest && der == signed_text->signer.at + signed_text->signer.len &&
              signed_text->signature.len > 0 && certificate_read(certificate, signer, &ignored) &&
              verify(credential, certificate, X509_V_FLAG_NO_CHECK_TIME) == X509_V_OK &&
              EVP_DigestVerifyInit(digest, NULL, EVP_sha256(), NULL, X509_get0_pubkey(certificate)) == 1 &&
              EVP_DigestVerifyUpdate(digest, signed_text->purpose, strlen(signed_text->purpose) + 1) == 1 &&
              EVP_DigestVerifyUpdate(digest, signed_text->text.at, signed_text->text.len) == 1 &&
              EVP_DigestVerifyFinal(digest, signed_text->signature.at, signed_text->signature.len) == 1;
    EVP_MD_CTX_free(digest);
    X509_free(certificate);
    ERR_clear_error();
    return ok;
}

static bool explain_no_certificate(struct error *error) {
    return error_set(error, "it showed no certificate; only holders of a credential from `cssl init` may "
                            "connect here");
}

bool credential_read_peer(SSL *ssl, struct certified *peer, struct error *error) {
    const X509 *certificate = SSL_get0_peer_certificate(ssl);
    if (!certificate)
        return explain_no_certificate(error);
    if (SSL_get_verify_result(ssl) != X509_V_OK)
        return explain_verdict(SSL_get_verify_result(ssl), error);
    return certificate_read(certificate, peer, error);
}

void credential_explain_failure(SSL *ssl, struct error *error) {
    unsigned long code = ERR_peek_error();
    int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;
    const char *text = error_openssl_reason();
    if (SSL_get_verify_result(ssl) != X509_V_OK)
        explain_verdict(SSL_get_verify_result(ssl), error);
    else if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        explain_no_certificate(error);
    else if (reason == SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED)
        error_set(error, "it refused our certificate as expired; " RENEWAL);
    else if (reason == SSL_R_TLSV1_ALERT_UNKNOWN_CA)
        error_set(error, "it refused our certificate, since it trusts another CA; give every member ca.pem "
                         "and a credential from the same `cssl init`");
    else if (reason > SSL_AD_REASON_OFFSET && reason <= SSL_AD_REASON_OFFSET + UINT8_MAX)
        error_set(error, "it refused the handshake (%s); its log says why", text);
    else
        error_set(error, "the TLS handshake failed (%s); check that it is a member of this cluster",
                  code ? text : "it hung up");
}
