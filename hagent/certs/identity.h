/* A certificate with all that is needed to serve it: key, chain, names and staple. */
#pragma once

#include "hagent/certs/keyring.h"
#include "hagent/certs/sites.h"
#include "hagent/certs/staple.h"

/* libssl holds one certificate of each kind for a handshake, and picks among them for the client. */
enum key_kind { KIND_ECDSA, KIND_RSA, KIND_RSA_PSS, KIND_ED25519, KIND_ED448, KIND_COUNT };

struct identity {
    struct site_certificate about;
    enum key_kind kind;
    EVP_PKEY *key;
    struct staple staple;
    struct encoded_chain *encoded; /* if the library wants one; see libssl_admit */
    const char *source;            /* the config's own text of the setting that led to it */
};

/* The chain is ordered from the bundle, and takes only what belongs to the leaf. The set's arena owns the
 * result. */
struct identity *identity_make(struct loader *loader, const char *path, X509 *leaf,
                               const struct bundle *bundle, const struct found_key *key);

/* The names that the certificate answers for, ending with NULL. NULL without memory. */
const char *const *identity_names(struct arena *arena, const X509 *leaf);

/* Sets the error, and returns false. */
bool identity_refuse(const struct identity *identity, const char *reason, struct error *error);
