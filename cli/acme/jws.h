/* The signed requests of ACME: JSON Web Signatures (RFC 7515) under an ECDSA P-256 account key.
 * Every text that is returned belongs to the arena, and is NULL without memory. */
#pragma once

#include <jansson.h>
#include <openssl/evp.h>

#include "common/config/arena.h"

char *base64url_encode(struct arena *arena, struct bytes binary);
/* Also takes the standard alphabet and padding, as some CAs print their keys. Empty if the text is neither.
 */
struct bytes base64url_decode(struct arena *arena, struct bytes text);
bool base64url_valid(const char *text);
/* The base64url form of the text's SHA-256. */
char *base64url_digest(struct arena *arena, const char *text);

/* The public key as RFC 7517 writes it. The caller owns the result. */
json_t *jws_public_key(struct arena *arena, const EVP_PKEY *key);
char *jws_thumbprint(struct arena *arena, const EVP_PKEY *key); /* RFC 7638 */

struct jws_request {
    EVP_PKEY *key;
    const char *account_url; /* NULL: the request carries the public key instead */
    const char *url, *nonce;
    const json_t *payload; /* NULL for a POST-as-GET (RFC 8555, 6.3) */
};

/* The body of the POST. */
char *jws_sign(struct arena *arena, const struct jws_request *request);
/* The externalAccountBinding of a new account (RFC 8555, 7.3.4). The caller owns the result. */
json_t *jws_bind_account(struct arena *arena, const EVP_PKEY *key, const char *url, const char *key_id,
                         struct bytes mac_key);
