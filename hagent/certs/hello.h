/* What is decided from a ClientHello: policy, resumption, certificate, staple and ALPN. */
#pragma once

#include "hagent/certs/catalog.h"
#include "hagent/certs/client_trust.h"

struct tls_listener { /* one listener, ready for handshakes */
    const struct config *config;
    const struct config_listener *listener;
    SSL_CTX *context;
    struct catalog catalog;
    const struct client_trust *trust;               /* NULL if its policy asks for nothing */
    const struct client_trust *const *route_trusts; /* likewise, for each route of the config */
    const EVP_MD *sha256;
};

/* Gives the context its callbacks and its fallback certificates. The callbacks keep the pointer, so `tls`
 * must not move. */
bool hello_install(struct tls_listener *tls);
