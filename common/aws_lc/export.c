/* AWS-LC hands out secrets and sequence numbers on request, so nothing has to be watched. */
#include "common/tls/export.h"

#include "common/tls/record.h"
#include "common/tls/suite.h"

void tls_export_enable(SSL_CTX *context) {
    SSL_CTX_set_mode(context, SSL_MODE_FLUSH_TLS13_TICKETS); /* or they would wait for an SSL_write */
}

bool tls_export_begin(SSL *ssl, struct tls_export *export UNUSED) {
    return SSL_set_read_ahead(ssl, 0); /* or libssl would swallow the record behind Finished */
}

static bool export_key_block(const SSL *ssl, const struct tls_suite *suite, struct tls_secrets *secrets) {
    uint8_t block[2 * TLS_SECRET_MAX];
    size_t len = (size_t)2 * suite->secret_len;
    bool ok = SSL_get_key_block_len(ssl) == len && SSL_generate_key_block(ssl, block, len);
    if (ok)
        tls_suite_split_key_block(suite, bytes_of(block, len), secrets);
    explicit_bzero(block, sizeof block);
    return ok;
}

static bool export_traffic_secrets(const SSL *ssl, const struct tls_suite *suite,
                                   struct tls_secrets *secrets) {
    size_t read_len = TLS_SECRET_MAX, write_len = TLS_SECRET_MAX;
    bool serving = SSL_is_server(ssl);
    return SSL_get_read_traffic_secret(ssl, serving ? secrets->client : secrets->server, &read_len) &&
           SSL_get_write_traffic_secret(ssl, serving ? secrets->server : secrets->client, &write_len) &&
           read_len == suite->secret_len && write_len == suite->secret_len;
}

bool tls_export_finish(SSL *ssl, struct tls_export *export, struct error *error) {
    if (!SSL_is_init_finished(ssl) || SSL_has_pending(ssl))
        return error_set(error, "libssl did not stop at the end of the handshake");
    const SSL_CIPHER *cipher = SSL_get_current_cipher(ssl);
    const struct tls_suite *suite =
        cipher ? tls_suite_find((uint16_t)SSL_version(ssl), SSL_CIPHER_get_protocol_id(cipher)) : NULL;
    if (!suite)
        return error_set(error, "the record layer cannot carry %s in %s", SSL_CIPHER_get_name(cipher),
                         SSL_get_version(ssl));
    if (!(suite->version == TLS_VERSION_12 ? export_key_block : export_traffic_secrets)(ssl, suite,
                                                                                        &export->secrets))
        return error_set(error, "libssl did not give up the secrets: %s", error_openssl_reason());
    export->cursor.read.sequence = SSL_get_read_sequence(ssl);
    export->cursor.write.sequence = SSL_get_write_sequence(ssl);
    export->secrets.version = suite->version;
    export->secrets.suite = suite->number;
    export->secrets.secret_len = suite->secret_len;
    export->secrets.fragment_limit = RECORD_PLAINTEXT_MAX; /* it ignores max_fragment_length */
    return true;
}
