#include "common/trust/statement.h"

#include "common/wire/fields.h"

#define PURPOSE "C-SSL ledger statement"

bool statement_take(struct bytes *input, struct statement *statement) {
    struct reader in = reader_of(*input);
    statement->body = take_blob(&in);
    statement->signer = take_blob(&in);
    statement->signature = take_blob(&in);
    statement->whole = bytes_first(*input, input->len - in.rest.len);

    struct reader body = reader_of(statement->body);
    statement->content.kind = take_u16(&body);
    statement->content.subject = take_blob(&body);
    statement->content.number = take_u64(&body);
    statement->content.value = take_u32(&body);
    if (in.overrun || body.overrun || statement->whole.len > STATEMENT_MAX)
        return false;
    *input = in.rest;
    return true;
}

bool statement_verify(const struct statement *statement, const struct credential *credential,
                      struct certified *signer) {
    struct signed_text text = { PURPOSE, statement->body, statement->signer, statement->signature };
    return credential_verify(credential, &text, signer) && signer->role == ROLE_OPERATOR;
}

bool statement_sign_body(struct bytes body, const struct credential *credential, struct writer *out,
                         struct error *error) {
    put_blob(out, body);
    return credential_sign(credential, PURPOSE, body, out) ||
           error_set(error, "cannot sign the statement: %s", error_openssl_reason());
}

bool statement_sign(const struct statement_body *content, const struct credential *credential,
                    struct writer *out, struct error *error) {
    uint8_t encoded[256];
    struct writer body = writer_of(encoded, sizeof encoded);
    put_u16(&body, content->kind);
    put_blob(&body, content->subject);
    put_u64(&body, content->number);
    put_u32(&body, content->value);
    return body.overrun ? error_set(error, "the statement's subject is too long")
                        : statement_sign_body(bytes_of(encoded, body.len), credential, out, error);
}
