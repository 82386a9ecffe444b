#include "dagent/backend/tls_client.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>

#include "common/base/log.h"
#include "common/tls/export.h"
#include "common/trust/backend_identity.h"

#define CLASSIC_GROUPS "X25519:P-256:P-384:P-521"
#define ALPN_H2 "\2h2"

static BIO_METHOD *queue_method;

static int queue_write(BIO *bio, const char *data, size_t len, size_t *written) {
    *written = len;
    return buffer_append(BIO_get_data(bio), bytes_of(data, len));
}

static long queue_control(BIO *bio UNUSED, int command, long number UNUSED, void *pointer UNUSED) {
    return command == BIO_CTRL_FLUSH;
}

static void queue_method_make(void) {
    queue_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "backend queue");
    if (queue_method) {
        BIO_meth_set_write_ex(queue_method, queue_write);
        BIO_meth_set_ctrl(queue_method, queue_control);
    }
}

static bool context_trust(SSL_CTX *context, const struct config_backend *backend, struct error *error) {
    const char *path = backend->tls_ca.text;
    if (path ? SSL_CTX_load_verify_file(context, path) : SSL_CTX_set_default_verify_paths(context))
        return true;
    error_set(error, "backend %s: cannot load %s: %s; set tls_ca to a readable PEM file of certificates",
              backend->name, path ? path : "the system's trust store", error_openssl_reason());
    return config_error_at(path ? backend->tls_ca.place : backend->place, error);
}

SSL_CTX *tls_client_context(const struct config_backend *backend, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, queue_method_make);
    SSL_CTX *context = queue_method ? SSL_CTX_new(TLS_client_method()) : NULL;
    if (!context) {
        error_set(error, "backend %s: cannot set up TLS: %s", backend->name, error_openssl_reason());
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    SSL_CTX_clear_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
#ifdef SSL_OP_ENABLE_KTLS /* which the system's config may set, and which would leave the keys in the kernel \
                           */
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_KTLS);
#endif
    tls_export_enable(context);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_default_read_buffer_len(context, 64 * KIB);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* Whatever tls_ca holds is trusted, be it a root, an intermediate or the server's own certificate. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    if (!SSL_CTX_set1_groups_list(context, "X25519MLKEM768:" CLASSIC_GROUPS))
        SSL_CTX_set1_groups_list(context, CLASSIC_GROUPS);
    ERR_clear_error();
    if (context_trust(context, backend, error) && backend_identity_load(context, backend, error))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

static bool expect_name(SSL *ssl, const char *written) {
    struct bytes view = bytes_of_text(*written ? written : "localhost");
    char name[256];
    if (!bytes_to_text(bytes_first(view, view.len - (view.at[view.len - 1] == '.')), name, sizeof name) ||
        !*name)
        return false;
    X509_VERIFY_PARAM *expected = SSL_get0_param(ssl);
    if (X509_VERIFY_PARAM_set1_ip_asc(expected, name))
        return true; /* an address is never sent as SNI: RFC 6066, 3 */
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_host(expected, name, 0) && SSL_set_tlsext_host_name(ssl, name);
}

/* It turns reading ahead off, so that all records behind the server's Finished stay in the socket. */
static bool prepare_export(SSL *ssl) {
    struct tls_export *export = OPENSSL_zalloc(sizeof *export);
    if (export && SSL_set_app_data(ssl, export))
        return tls_export_begin(ssl, export);
    OPENSSL_free(export);
    return false;
}

void tls_client_free(SSL *ssl) {
    struct tls_export *export = ssl ? SSL_get_app_data(ssl) : NULL;
    SSL_free(ssl);
    OPENSSL_clear_free(export, sizeof *export);
}

struct tls_records *tls_client_export(SSL *ssl, bool fin_is_clean) {
    struct tls_export *export = SSL_get_app_data(ssl);
    struct tls_records *records = NULL;
    struct error error;
    if (tls_export_finish(ssl, export, &error))
        records = tls_records_new(&export->secrets, &export->cursor, fin_is_clean);
    else
        log_debug("a connection to a backend stays in libssl, and cannot leave this process: %s", error.text);
    explicit_bzero(&export->secrets, sizeof export->secrets);
    if (!records)
        SSL_set_shutdown(ssl, 0);
    return records;
}

SSL *tls_client_new(SSL_CTX *context, const struct config_backend *backend, const char *host, int fd,
                    struct buffer *out) {
    SSL *ssl = SSL_new(context);
    BIO *source = BIO_new_socket(fd, BIO_NOCLOSE), *sink = BIO_new(queue_method);
    if (ssl && source && sink && prepare_export(ssl) &&
        expect_name(ssl, backend->tls_name.text ? backend->tls_name.text : host) &&
        (backend->protocol != BACKEND_HTTP2 ||
         SSL_set_alpn_protos(ssl, (const uint8_t *)ALPN_H2, sizeof ALPN_H2 - 1) == 0)) {
        BIO_set_data(sink, out);
        BIO_set_init(sink, 1);
        SSL_set_bio(ssl, source, sink); /* which it now owns */
        SSL_set_connect_state(ssl);
        if (!backend->require_close_notify)
            SSL_set_options(ssl, SSL_OP_IGNORE_UNEXPECTED_EOF);
        return ssl;
    }
    BIO_free(source);
    BIO_free(sink);
    tls_client_free(ssl);
    ERR_clear_error();
    return NULL;
}

void tls_client_set_output(SSL *ssl, struct buffer *out) {
    BIO_set_data(SSL_get_wbio(ssl), out);
}

bool tls_client_speaks_h2(const SSL *ssl) {
    const uint8_t *protocol;
    unsigned len;
    SSL_get0_alpn_selected(ssl, &protocol, &len);
    return bytes_equal(bytes_of(protocol, len), BYTES_LITERAL("h2"));
}

void tls_client_explain(const SSL *ssl, struct error *error) {
    long verdict = SSL_get_verify_result(ssl);
    if (verdict != X509_V_OK)
        error_set(error, "its certificate is refused: %s; check tls_ca and tls_name",
                  X509_verify_cert_error_string(verdict));
    else
        error_set(error, "the TLS handshake failed: %s; check that it speaks TLS 1.2 or 1.3",
                  ERR_peek_error() ? error_openssl_reason() : "the connection ended");
    ERR_clear_error();
}
