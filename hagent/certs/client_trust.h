/* The CAs and revocation lists that client certificates are verified against. */
#pragma once

#include <openssl/sha.h>

#include "hagent/certs/loader.h"
#include "hagent/certs/sites.h"

struct client_trust {
    struct site_client_trust about;
    X509_STORE *store;                    /* the trust anchors and the complete revocation lists */
    struct bundle files;                  /* what it was made from; the set's reader owns that */
    STACK_OF(X509) * intermediates;       /* the CAs whose issuer is in the file too */
    STACK_OF(X509_NAME) * names;          /* that clients are told, to pick a certificate by */
    uint8_t digest[SHA256_DIGEST_LENGTH]; /* of the contents, so equal on every machine */
};

/* The set's arena owns the result. Errors name the config's file and line. If the loader tolerates one, the
 * contents of `previous` stay in force. */
const struct client_trust *client_trust_load(struct loader *loader, const struct config_client_policy *policy,
                                             const struct client_trust *previous);

/* Call it once for each context whose connections go through client_trust_apply. */
void client_trust_install(SSL_CTX *context);
/* `trust` is NULL if `auth` is CLIENT_AUTH_NONE. */
bool client_trust_apply(const struct client_trust *trust, enum client_auth auth, SSL *ssl);
