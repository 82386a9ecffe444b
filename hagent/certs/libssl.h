/* Where TLS libraries differ in how they serve a listener. hagent/aws_lc/ has a second implementation. */
#pragma once

#include "hagent/certs/catalog.h"

/* The signature schemes that the library has, in libssl's syntax. */
extern const char libssl_signatures[];

/* The settings that only this library has or needs. With them the listener's order of suites counts, unless
 * the client puts ChaCha20 first, and a key share for any of its groups is taken without a HelloRetryRequest.
 */
MUST_CHECK bool libssl_configure(SSL_CTX *context, const struct config *config,
                                 const struct config_listener *listener);
/* Whether the library can serve the identity; `probe` is an SSL of the listener's to try it on. */
bool libssl_admit(struct identity *identity, struct loader *loader, SSL *probe);
/* The library may keep these certificates in the context, so that most handshakes need not install any. */
MUST_CHECK bool libssl_set_fallback(SSL_CTX *context, const struct site *fallback);

/* For the certificate callback. */
MUST_CHECK bool libssl_serve_site(SSL *ssl, const struct site *site, const struct site *fallback);
/* In place of any other, for the ClientHello callback. */
MUST_CHECK bool libssl_serve_only(SSL *ssl, X509 *certificate, EVP_PKEY *key);
/* None is issued, and none is taken. */
void libssl_disable_tickets(SSL *ssl);

/* After a client's chain has been verified: false, and an error in `check`, if it has less than 112 bits. */
bool libssl_check_strength(X509_STORE_CTX *check);
/* Bytes that stay with a session that has a client certificate, and come back with its tickets. */
MUST_CHECK bool libssl_set_client_cas(SSL *ssl, struct bytes cas);
struct bytes libssl_client_cas(const SSL *ssl);
