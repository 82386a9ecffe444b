/* An OCSP response (RFC 6960) that is fit to be stapled to one certificate. */
#pragma once

#include <openssl/x509.h>
#include <time.h>

#include "common/base/bytes.h"

struct staple {
    struct bytes der; /* empty if there is none */
    time_t from, until;
};

/* NULL, or else what is wrong with the response. Without the issuer, its signature is left to the client. */
const char *staple_parse(struct bytes der, X509 *leaf, X509 *issuer, struct staple *staple);

static inline bool staple_fresh(const struct staple *staple, time_t now) {
    return staple->der.len > 0 && staple->from <= now && now < staple->until;
}
