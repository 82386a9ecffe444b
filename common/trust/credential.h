/* A member's own credential, and what it accepts of others: mutual TLS 1.3 under the cluster's CA. */
#pragma once

#include <openssl/ssl.h>

#include "common/trust/certificate.h"

struct credential; /* immutable; threads share it by reference */

/* Prefers the credential issued to `node` over its role's shared one, and opens no other role's file. */
struct credential *credential_load(const char *folder, enum role role, const char *node, struct error *error);
struct credential *credential_ref(struct credential *credential);
void credential_unref(struct credential *credential); /* accepts NULL */

const struct certified *credential_certified(const struct credential *credential);
/* For either side of a link. It demands a peer certificate under the CA, sends no ticket, and has
 * tls_export_enable applied. */
SSL_CTX *credential_context(const struct credential *credential);

/* After a handshake that succeeded: who the peer is. */
bool credential_read_peer(SSL *ssl, struct certified *peer, struct error *error);
/* After one that failed: the cause and the cure. No certificate, another CA's and an expired one each read
 * differently, as does the peer's refusal of ours. It empties OpenSSL's error queue. */
void credential_explain_failure(SSL *ssl, struct error *error);

/* Whether ca.pem has the CA that a `struct certified` names. */
bool credential_trusts_issuer(const struct credential *credential, uint32_t issuer);

struct signed_text {
    const char *purpose; /* signed too, so that a signature made for one purpose is of no use for another */
    struct bytes text;
    struct bytes signer, signature; /* a certificate in DER, and ECDSA with SHA-256 */
};

/* Writes the signer and the signature, each as a blob. */
MUST_CHECK bool credential_sign(const struct credential *credential, const char *purpose, struct bytes text,
                                struct writer *out);
/* Whether a holder of a credential under our CA signed it, and who. The certificate's dates do not count. */
MUST_CHECK bool credential_verify(const struct credential *credential, const struct signed_text *signed_text,
                                  struct certified *signer);
