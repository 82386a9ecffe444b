/* What a DAgent must know of a finished handshake besides its keys, copied out so that the SSL can go. */
#pragma once

#include <openssl/ssl.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

enum { SESSION_INFO_NAME_MAX = 4096, SESSION_INFO_SERIAL_MAX = 128 }; /* of a client certificate, as text */

/* Appends the fields of a `session` message, with only sni, alpn, resumed and the client's identity set.
 * An identity is never cut short: one that is too long fails. */
MUST_CHECK bool session_info_collect(const SSL *ssl, struct buffer *out, struct error *error);
