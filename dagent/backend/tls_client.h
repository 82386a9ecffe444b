/* libssl, set up as a client that verifies a backend. */
#pragma once

#include <openssl/types.h>

#include "common/base/buffer.h"
#include "common/config/config.h"

/* Trusts the backend's tls_ca, or else the system's store, and shows its tls_certificate. NULL on failure. */
SSL_CTX *tls_client_context(const struct config_backend *backend, struct error *error);

/* Expects tls_name, or else `host`. It reads from `fd` but writes into `out`, so that a write never blocks
 * and a failed one never stops it reading. NULL without memory. */
SSL *tls_client_new(SSL_CTX *context, const struct config_backend *backend, const char *host, int fd,
                    struct buffer *out);
void tls_client_set_output(SSL *ssl, struct buffer *out);
bool tls_client_speaks_h2(const SSL *ssl);
/* Why the handshake failed, and the cure. */
void tls_client_explain(const SSL *ssl, struct error *error);
