/* libssl, set up as a client that verifies a backend. */
#pragma once

#include <openssl/types.h>

#include "common/base/buffer.h"
#include "common/config/config.h"
#include "dagent/backend/tls_records.h"

/* Trusts the backend's tls_ca, or else the system's store, and shows its tls_certificate. NULL on failure. */
SSL_CTX *tls_client_context(const struct config_backend *backend, struct error *error);

/* Expects tls_name, or else `host`. It reads from `fd` but writes into `out`, so that a write never blocks
 * and a failed one never stops it reading. NULL without memory. */
SSL *tls_client_new(SSL_CTX *context, const struct config_backend *backend, const char *host, int fd,
                    struct buffer *out);
void tls_client_free(SSL *ssl); /* accepts NULL */
/* Once the handshake is over: the connection's state, after which `ssl` must only be freed. NULL if the
 * record layer cannot carry it, and then libssl goes on as if it had not been asked. */
struct tls_records *tls_client_export(SSL *ssl, bool fin_is_clean);
void tls_client_set_output(SSL *ssl, struct buffer *out);
bool tls_client_speaks_h2(const SSL *ssl);
/* Why the handshake failed, and the cure. */
void tls_client_explain(const SSL *ssl, struct error *error);
