/* The client certificate that a DAgent shows to a backend. `cssl check` loads it in the same way. */
#pragma once

#include <openssl/ssl.h>

#include "common/config/config.h"

/* Gives the context the backend's tls_certificate and tls_key, if it has them. */
bool backend_identity_load(SSL_CTX *context, const struct config_backend *backend, struct error *error);
