#include "hagent/certs/libssl.h"

/* Cheapest for the server first, and nothing with SHA-1 (RFC 9155). */
const char libssl_signatures[] =
    "ecdsa_secp256r1_sha256:ed25519:ecdsa_secp384r1_sha384:ecdsa_secp521r1_sha512:ed448:"
    "rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:rsa_pss_rsae_sha512:"
    "rsa_pss_pss_sha256:rsa_pss_pss_sha384:rsa_pss_pss_sha512:"
    "rsa_pkcs1_sha256:rsa_pkcs1_sha384:rsa_pkcs1_sha512";

/* Each resumption brings a new ticket, so a client could otherwise outlive its certificate for ever. */
static SSL_TICKET_RETURN on_ticket(SSL *ssl UNUSED, SSL_SESSION *session, const uint8_t *key_name UNUSED,
                                   size_t key_name_len UNUSED, SSL_TICKET_STATUS status,
                                   void *context UNUSED) {
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    const X509 *client = SSL_SESSION_get0_peer(session);
    if (client && loader_time(X509_get0_notAfter(client)) <= time(NULL))
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

bool libssl_configure(SSL_CTX *context, const struct config *config UNUSED,
                      const struct config_listener *listener UNUSED) {
    SSL_CTX_set_options(context, SSL_OP_PRIORITIZE_CHACHA | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
#ifdef SSL_OP_NO_RX_CERTIFICATE_COMPRESSION
    SSL_CTX_set_options(context, SSL_OP_NO_RX_CERTIFICATE_COMPRESSION | SSL_OP_NO_TX_CERTIFICATE_COMPRESSION);
#endif
    return SSL_CTX_set_block_padding(context, 0) &&
           SSL_CTX_set_session_ticket_cb(context, NULL, on_ticket, NULL);
}

static bool install(const struct identity *identity, SSL *ssl) {
    return SSL_use_cert_and_key(ssl, identity->about.leaf, identity->key, identity->about.chain, 1) == 1;
}

bool libssl_admit(struct identity *identity, struct loader *loader, SSL *probe) {
    return install(identity, probe) || identity_refuse(identity, error_openssl_reason(), loader->error);
}

bool libssl_set_fallback(SSL_CTX *context, const struct site *fallback) {
    for (enum key_kind kind = 0; kind < KIND_COUNT; kind++) {
        const struct identity *identity = fallback->by_kind[kind];
        if (identity &&
            !SSL_CTX_use_cert_and_key(context, identity->about.leaf, identity->key, identity->about.chain, 1))
            return false;
    }
    return true;
}

bool libssl_serve_site(SSL *ssl, const struct site *site, const struct site *fallback) {
    if (memcmp(site, fallback, sizeof *site) == 0)
        return true;
    SSL_certs_clear(ssl);
    for (enum key_kind kind = 0; kind < KIND_COUNT; kind++)
        if (site->by_kind[kind] && !install(site->by_kind[kind], ssl))
            return false;
    return true;
}

bool libssl_serve_only(SSL *ssl, X509 *certificate, EVP_PKEY *key) {
    SSL_certs_clear(ssl);
    return SSL_use_cert_and_key(ssl, certificate, key, NULL, 1) == 1;
}

void libssl_disable_tickets(SSL *ssl) {
    SSL_set_options(ssl, SSL_OP_NO_TICKET);
    SSL_set_num_tickets(ssl, 0);
}

bool libssl_check_strength(X509_STORE_CTX *check UNUSED) {
    return true; /* the security level was part of the verification */
}

bool libssl_set_client_cas(SSL *ssl, struct bytes cas) {
    return SSL_SESSION_set1_ticket_appdata(SSL_get_session(ssl), cas.at, cas.len);
}

struct bytes libssl_client_cas(const SSL *ssl) {
    void *cas = NULL;
    size_t len = 0;
    SSL_SESSION_get0_ticket_appdata(SSL_get_session(ssl), &cas, &len);
    return bytes_of(cas, len);
}
