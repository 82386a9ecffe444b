/* The TLS client on libssl. It offers one version, suite and group. */
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "bench/load/load.h"

enum { BULK_BUFFER = 256 * KIB, CHAIN_MAX = 4 };

/* Stands in for libcrypto's function when libssl calls it. OpenSSL 3.0 takes longer to decode a chain than a
 * server takes for the whole handshake, and the chain is the same every time. */
X509 *d2i_X509(X509 **a, const unsigned char **in, long len) {
    static struct {
        struct bytes der;
        X509 *decoded;
    } known[CHAIN_MAX];
    struct bytes der = bytes_of(*in, (size_t)len);
    size_t i = 0;
    while (i < CHAIN_MAX && known[i].decoded && !bytes_equal(known[i].der, der))
        i++;
    if (i == CHAIN_MAX)
        die("the server has sent more than %d different certificates", CHAIN_MAX);
    if (!known[i].decoded) {
        known[i].der = bytes_of(memcpy(allocate(der.len, 1), der.at, der.len), der.len);
        known[i].decoded = (X509 *)ASN1_item_d2i(NULL, &der.at, len, ASN1_ITEM_rptr(X509));
    }
    if (!known[i].decoded || !X509_up_ref(known[i].decoded))
        return NULL;
    *in += len;
    if (a) {
        X509_free(*a);
        *a = known[i].decoded;
    }
    return known[i].decoded;
}

/* The handshake's signature and its Finished are still verified. */
static int accept_any_chain(UNUSED X509_STORE_CTX *chain, UNUSED void *argument) {
    return 1;
}

static int on_ticket(SSL *ssl, SSL_SESSION *session) {
    struct connection *connection = SSL_get_app_data(ssl);
    connection->tickets++;
    if (workload.handshakes != HANDSHAKES_RESUMED)
        return 0;
    SSL_SESSION_free(connection->session);
    connection->session = session;
    return 1;
}

static SSL_CTX *context_new(void) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    struct bytes alpn = workload.protocol->alpn;
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set1_groups_list(context, workload.group) ||
        SSL_CTX_set_alpn_protos(context, alpn.at, (unsigned)alpn.len) != 0)
        die("cannot set up TLS");
    SSL_CTX_set_cert_verify_callback(context, accept_any_chain, NULL);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, on_ticket);
    SSL_CTX_set_read_ahead(context, 1);
    if (workload.expected.len > BULK_BUFFER)
        SSL_CTX_set_default_read_buffer_len(context, BULK_BUFFER);
    else
        SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    return context;
}

/* Many records to a system call. */
static void buffer_writes(SSL *ssl) {
    BIO *buffer = BIO_new(BIO_f_buffer()), *socket = SSL_get_wbio(ssl);
    if (!buffer || !BIO_set_write_buffer_size(buffer, BULK_BUFFER) || !BIO_up_ref(socket))
        die("cannot set up a write buffer");
    SSL_set0_wbio(ssl, BIO_push(buffer, socket));
}

static void libssl_open(struct connection *connection) {
    static SSL_CTX *context;
    if (!context)
        context = context_new();
    SSL *ssl = SSL_new(context);
    if (!ssl || !SSL_set_fd(ssl, connection->fd) || !SSL_set_app_data(ssl, connection) ||
        !SSL_set_tlsext_host_name(ssl, "localhost") || !SSL_set_session(ssl, connection->session))
        die("cannot set up a TLS connection");
    if (workload.upload.len > BULK_BUFFER)
        buffer_writes(ssl);
    connection->tls = ssl;
}

static enum io io_of(const struct connection *connection, int result) {
    if (result > 0)
        return IO_DONE;
    int reason = SSL_get_error(connection->tls, result);
    return reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE ? IO_WAIT : IO_FAILED;
}

static enum io libssl_handshake(struct connection *connection) {
    SSL *ssl = connection->tls;
    enum io result = io_of(connection, SSL_connect(ssl));
    if (result != IO_DONE)
        return result;
    connection_check_kind(connection, SSL_session_reused(ssl));
    const char *group = SSL_group_to_name(ssl, (int)SSL_get_negotiated_group(ssl));
    if (!group || strcasecmp(group, workload.group) != 0)
        die("a handshake had no %s key exchange", workload.group);
    return IO_DONE;
}

static enum io libssl_write(struct connection *connection, struct bytes data) {
    return io_of(connection, SSL_write(connection->tls, data.at, (int)data.len));
}

static enum io libssl_flush(struct connection *connection) {
    BIO *out = SSL_get_wbio(connection->tls);
    return BIO_flush(out) > 0 ? IO_DONE : BIO_should_retry(out) ? IO_WAIT : IO_FAILED;
}

static enum io libssl_read(struct connection *connection, struct bytes *data) {
    static uint8_t room[16 * KIB];
    int len = SSL_read(connection->tls, room, sizeof room);
    *data = bytes_of(room, (size_t)MAX(len, 0));
    return io_of(connection, len);
}

static void libssl_shutdown(struct connection *connection) {
    SSL_shutdown(connection->tls);
}

static void libssl_close(struct connection *connection) {
    SSL_free(connection->tls);
    ERR_clear_error();
}

const struct tls_client libssl_client = {
    .open = libssl_open,
    .handshake = libssl_handshake,
    .write = libssl_write,
    .flush = libssl_flush,
    .read = libssl_read,
    .shutdown = libssl_shutdown,
    .close = libssl_close,
};
