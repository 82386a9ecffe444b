/* The X.509 side of an order: the request, and the checks on the chain that comes back. */
#pragma once

#include <openssl/x509.h>

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/config/arena.h"

enum { RENEWAL_ID_SIZE = 200 };

struct issued { /* what the schedule needs to know of a certificate; all zeroes if there is none */
    int64_t starts_ms, expires_ms;
    char renewal_id[RENEWAL_ID_SIZE]; /* RFC 9773, 4.1; "" if it names no key of its issuer */
};

/* A certificate request for the one name, in base64url. NULL without memory. */
char *chain_request(struct arena *arena, EVP_PKEY *key, const char *name);
/* Checks that the PEM text starts with a certificate for this name and key. Then appends the key and the
 * certificates to `bundle`, and nothing else of the text (RFC 8555, 11.4). */
bool chain_accept(struct bytes pem, EVP_PKEY *key, const char *name, struct issued *issued,
                  struct buffer *bundle, struct error *error);
