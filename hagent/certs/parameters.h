/* A listener's versions, suites and groups, and the settings that all listeners share. */
#pragma once

#include <openssl/ssl.h>

#include "common/config/config.h"

/* A server context that owes nothing to the system's openssl.cnf. NULL on failure; the error has its place.
 */
SSL_CTX *parameters_new_context(const struct config *config, const struct config_listener *listener,
                                struct error *error);
