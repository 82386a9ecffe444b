/* Answers a CA's TLS-ALPN-01 challenge (RFC 8737). Such a handshake proves control of a name, and carries no
 * data. */
#pragma once

#include <openssl/ssl.h>

#include "common/base/bytes.h"

#define ALPN_CHALLENGE_PROTOCOL "acme-tls/1"

/* For the ClientHello callback: whether the client offers that protocol alone, for a name with an open
 * challenge. */
bool alpn_challenge_is_asked(SSL *ssl, struct bytes name);
/* Replaces the connection's certificates with the challenge's. */
bool alpn_challenge_answer(SSL *ssl, struct bytes name);
