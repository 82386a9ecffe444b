/* A listener's versions, suites and groups, and the settings that all listeners share. */
#pragma once

#include <openssl/ssl.h>

#include "common/config/config.h"

/* A server context in which every setting of the system's openssl.cnf is overridden. NULL on failure; the
 * error names the config's file and line.
 */
SSL_CTX *parameters_new_context(const struct config *config, const struct config_listener *listener,
                                struct error *error);
