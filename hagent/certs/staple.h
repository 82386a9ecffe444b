/* An OCSP response (RFC 6960) that is fit to be stapled to one certificate. */
#pragma once

#include <openssl/sha.h>
#include <openssl/x509.h>
#include <time.h>

#include "common/base/bytes.h"

struct staple {
    struct bytes der; /* empty if there is none */
    time_t from, until;
    time_t refresh; /* halfway, when a new one should be fetched */
};

enum { STAPLE_MAX = 32 * 1024 };

struct fingerprint { /* names the file of a fetched staple */
    char text[2 * SHA256_DIGEST_LENGTH + 1];
};

bool staple_fingerprint(const X509 *leaf, struct fingerprint *fingerprint);

/* NULL, or else what is wrong with the response. Without the issuer, its signature is left to the client. */
const char *staple_parse(struct bytes der, X509 *leaf, X509 *issuer, struct staple *staple);

/* Whether the bytes are any OCSP response. ACME clients leave those beside their certificates. */
bool staple_is_response(struct bytes der);

static inline bool staple_fresh(const struct staple *staple, time_t now) {
    return staple->der.len > 0 && staple->from <= now && now < staple->until;
}
