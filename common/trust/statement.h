/* One statement of the operator, with its proof. Agents store statements, so this format is for ever:
 *
 *   statement = blob(body) blob(signer's certificate, DER) blob(ECDSA signature, SHA-256)
 *   body      = u16 kind, blob(subject), u64 number, u32 value, and whatever a later release adds
 *
 * where a blob is a 16-bit length and that many bytes. */
#pragma once

#include "common/trust/credential.h"

enum { STATEMENT_MAX = 4096 };

enum statement_kind {
    STATEMENT_EPOCH = 1,      /* the number is the ticket epoch */
    STATEMENT_ROLE = 2,       /* the value is the subject's enum node_role; the highest number counts */
    STATEMENT_REVOCATION = 3, /* of the subject's certificates with `issued_us` up to the number; the value
                                 is the enum role_set in which it served */
    /* The same for a shared credential, whose role's name is the subject. Release 0.1.0 stores it and passes
     * it on, as it does any kind, but does not obey it. */
    STATEMENT_SHARED_REVOCATION = 4,
    /* The subject is "BACKEND/ADDRESS"; the value is 1 to drain and 0 to undrain; the highest number counts.
     */
    STATEMENT_SERVER_DRAIN = 5,
};

struct statement_body {
    uint16_t kind;
    struct bytes subject;
    uint64_t number;
    uint32_t value;
};

struct statement { /* views of its encoding */
    struct statement_body content;
    struct bytes whole, body, signer, signature;
};

/* Takes one statement off the front of `input`. It checks shape only. */
bool statement_take(struct bytes *input, struct statement *statement);
/* Whether an operator under the credential's CA signed it, and which. A statement outlives its signer's
 * expiry. */
bool statement_verify(const struct statement *statement, const struct credential *credential,
                      struct certified *signer);
bool statement_sign_body(struct bytes body, const struct credential *credential, struct writer *out,
                         struct error *error);
bool statement_sign(const struct statement_body *content, const struct credential *credential,
                    struct writer *out, struct error *error);
