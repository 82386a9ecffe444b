/* Makes AWS-LC choose the suite and the group that OpenSSL would, by reordering a connection's lists. By
 * itself it takes the client's order of TLS 1.3 suites, and asks again for a key share of its favourite
 * group. */
#pragma once

#include <openssl/ssl.h>

#include "common/config/config.h"

/* It takes the context's app data and its early callback. */
MUST_CHECK bool preferences_install(SSL_CTX *context, const struct config_listener *listener);
