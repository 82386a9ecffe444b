#include "common/trust/backend_identity.h"

static int refuse_passphrase(char *room UNUSED, int size UNUSED, int writing UNUSED, void *context UNUSED) {
    return -1; /* libssl would otherwise ask at the terminal */
}

bool backend_identity_load(SSL_CTX *context, const struct config_backend *backend, struct error *error) {
    struct config_text chain = backend->tls_certificate,
                       key = backend->tls_key.text ? backend->tls_key : chain;
    if (!chain.text)
        return true;
    SSL_CTX_set_default_passwd_cb(context, refuse_passphrase);
    if (!SSL_CTX_use_certificate_chain_file(context, chain.text)) {
        error_set(
            error,
            "backend %s: cannot load %s: %s; set tls_certificate to a PEM file that the DAgent may read",
            backend->name, chain.text, error_openssl_reason());
        return config_error_at(chain.place, error);
    }
    if (SSL_CTX_use_PrivateKey_file(context, key.text, SSL_FILETYPE_PEM) &&
        SSL_CTX_check_private_key(context))
        return true;
    error_set(
        error,
        "backend %s: cannot use a key from %s: %s; set tls_key to the certificate's unencrypted PEM key",
        backend->name, key.text, error_openssl_reason());
    return config_error_at(key.place, error);
}
