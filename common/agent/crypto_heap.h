/* OpenSSL's allocator in every agent. It wipes every block as it is freed, since libssl does not clear all
 * that has held a secret, and it keeps freed blocks per thread, since a handshake allocates some 800. */
#pragma once

#include "common/base/util.h"

/* False if OpenSSL has allocated already. */
MUST_CHECK bool crypto_heap_install(void);
