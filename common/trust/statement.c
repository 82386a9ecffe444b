#include "common/trust/statement.h"

#include <openssl/err.h>

#include "common/wire/fields.h"

/* Signed in front of the body, so that no signature from a TLS handshake can pass for a statement. */
static const char signing_context[] = "C-SSL ledger statement";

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

bool statement_verify(const struct statement *statement, const struct credential *credential) {
    const uint8_t *der = statement->signer.at;
    X509 *signer = der ? d2i_X509(NULL, &der, (long)statement->signer.len) : NULL;
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    bool ok = signer && digest && der == statement->signer.at + statement->signer.len &&
              statement->signature.len > 0 && credential_knows_operator(credential, signer) &&
              EVP_DigestVerifyInit(digest, NULL, EVP_sha256(), NULL, X509_get0_pubkey(signer)) == 1 &&
              EVP_DigestVerifyUpdate(digest, signing_context, sizeof signing_context) == 1 &&
              EVP_DigestVerifyUpdate(digest, statement->body.at, statement->body.len) == 1 &&
              EVP_DigestVerifyFinal(digest, statement->signature.at, statement->signature.len) == 1;
    EVP_MD_CTX_free(digest);
    X509_free(signer);
    ERR_clear_error();
    return ok;
}

bool statement_sign(const struct statement_body *content, const struct credential *credential,
                    struct writer *out, struct error *error) {
    uint8_t encoded[256], signature[128], *signer = NULL;
    struct writer body = writer_of(encoded, sizeof encoded);
    put_u16(&body, content->kind);
    put_blob(&body, content->subject);
    put_u64(&body, content->number);
    put_u32(&body, content->value);

    size_t signature_len = sizeof signature;
    int signer_len = i2d_X509(credential_certificate(credential), &signer);
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    bool ok = !body.overrun && signer_len > 0 && digest &&
              EVP_DigestSignInit(digest, NULL, EVP_sha256(), NULL, credential_key(credential)) == 1 &&
              EVP_DigestSignUpdate(digest, signing_context, sizeof signing_context) == 1 &&
              EVP_DigestSignUpdate(digest, encoded, body.len) == 1 &&
              EVP_DigestSignFinal(digest, signature, &signature_len) == 1;
    if (ok) {
        put_blob(out, bytes_of(encoded, body.len));
        put_blob(out, bytes_of(signer, (size_t)signer_len));
        put_blob(out, bytes_of(signature, signature_len));
    }
    EVP_MD_CTX_free(digest);
    OPENSSL_free(signer);
    return (ok && !out->overrun) || error_set(error, "cannot sign the decree: %s", error_openssl_reason());
}
