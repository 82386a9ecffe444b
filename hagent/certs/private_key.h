/* How the TLS library reads private keys. hagent/aws_lc/ has a second implementation. */
#pragma once

#include "hagent/certs/loader.h"

extern const char private_key_lacking[]; /* completes "a kind of key that" */

/* From one block of PEM, or from DER. It may ask the reader for the passphrase. NULL on failure. */
EVP_PKEY *private_key_decode(struct bundle_reader *reader, struct bytes encoded);
/* Frees what private_key_decode keeps in the reader between keys. */
void private_key_finish(struct bundle_reader *reader);
/* Adds the keys at a provider's URI. The error leaves out the URI, which may hold a PIN. */
bool private_key_fetch(struct loader *loader, const char *uri, struct bundle *bundle);
/* Equal for both halves of a pair, so that ten thousand keys need not each be compared with ten thousand
 * certificates. 0 if a provider does not tell. */
uint64_t private_key_hint(const EVP_PKEY *key);
