#include "hagent/handshake.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdio.h>

#include "hagent/certs/libssl.h"
#include "hagent/session_info.h"
#include "hagent/ticket_cipher.h"

#define STACK_SCRUB_LEN (32 * KIB) /* deeper than a handshake goes */

static BIO_METHOD *buffers_method;

static int buffers_read(BIO *bio, char *to, int size) {
    struct handshake *handshake = BIO_get_data(bio);
    struct bytes taken = bytes_first(buffer_bytes(&handshake->input), (size_t)size);
    BIO_clear_retry_flags(bio);
    if (taken.len == 0)
        BIO_set_retry_read(bio);
    bytes_copy(to, taken);
    buffer_consume(&handshake->input, taken.len);
    handshake->consumed += (uint32_t)taken.len;
    return taken.len > 0 ? (int)taken.len : -1;
}

static int buffers_write(BIO *bio, const char *from, int size) {
    struct handshake *handshake = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    return buffer_append(&handshake->output, bytes_of(from, (size_t)size)) ? size : -1;
}

static long buffers_control(BIO *bio UNUSED, int command, long number UNUSED, void *pointer UNUSED) {
    return command == BIO_CTRL_FLUSH;
}

static void make_buffers_method(void) {
    BIO_METHOD *method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "handshake buffers");
    if (method && BIO_meth_set_read(method, buffers_read) && BIO_meth_set_write(method, buffers_write) &&
        BIO_meth_set_ctrl(method, buffers_control))
        buffers_method = method;
    else
        BIO_meth_free(method);
}

void handshake_tune(SSL_CTX *context, void *unused UNUSED) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_buffers_method);
    tls_export_enable(context);
    ticket_cipher_install(context);
}

static bool start(struct handshake *handshake) {
    SSL *ssl = handshake->ssl = sites_new_ssl(handshake->sites, bytes_of_text(handshake->listener));
    BIO *bio = ssl && buffers_method ? BIO_new(buffers_method) : NULL;
    if (!bio)
        return false;
    BIO_set_data(bio, handshake);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio); /* which now owns it */
    if (!handshake->ticket_keys || !handshake->ticket_keys->sealing)
        libssl_disable_tickets(ssl);
    return SSL_set_app_data(ssl, handshake) == 1 && hello_info_attach(ssl, &handshake->hello) &&
           tls_export_begin(ssl, &handshake->export);
}

static enum handshake_state fail(struct handshake *handshake, enum handshake_state state,
                                 const char *reason) {
    bytes_to_text(bytes_first(bytes_of_text(reason), sizeof handshake->reason - 1), handshake->reason,
                  sizeof handshake->reason);
    return state;
}

static enum handshake_state explain_failure(struct handshake *handshake, int kind) {
    if (kind == SSL_ERROR_ZERO_RETURN)
        return fail(handshake, HANDSHAKE_REJECTED, "the client sent close_notify");
    if (ERR_peek_error() == 0 || ERR_GET_REASON(ERR_peek_error()) == ERR_R_MALLOC_FAILURE)
        return fail(handshake, HANDSHAKE_BROKEN, "out of memory");
    long verdict = SSL_get_verify_result(handshake->ssl);
    if (verdict == X509_V_OK)
        return fail(handshake, HANDSHAKE_REJECTED, error_openssl_reason());
    (void)snprintf(handshake->reason, sizeof handshake->reason, "its certificate was refused: %s",
                   X509_verify_cert_error_string(verdict));
    return HANDSHAKE_REJECTED;
}

static enum handshake_state complete(struct handshake *handshake) {
    struct error error;
    if (!tls_export_finish(handshake->ssl, &handshake->export, &error) ||
        !session_info_collect(handshake->ssl, &handshake->session_info, &error)) {
        buffer_free(&handshake->output); /* no Finished and no ticket for a session that nobody will carry */
        return fail(handshake, HANDSHAKE_REJECTED, error.text);
    }
    if (RAND_bytes(handshake->id.bytes, sizeof handshake->id.bytes) != 1)
        return fail(handshake, HANDSHAKE_BROKEN, error_openssl_reason());
    return HANDSHAKE_COMPLETE;
}

__attribute__((noinline)) static enum handshake_state advance(struct handshake *handshake) {
    if (!handshake->ssl && !start(handshake))
        return fail(handshake, HANDSHAKE_BROKEN, "out of memory");
    int result = SSL_do_handshake(handshake->ssl);
    if (result == 1)
        return handshake->hello.is_challenge ? HANDSHAKE_CHALLENGE_ANSWERED : complete(handshake);
    int kind = SSL_get_error(handshake->ssl, result);
    if (kind != SSL_ERROR_WANT_READ)
        return explain_failure(handshake, kind);
    if (buffer_len(&handshake->output) > 0)
        handshake->version = (uint16_t)SSL_version(handshake->ssl);
    return HANDSHAKE_WANTS_INPUT;
}

/* libcrypto's assembly leaves keys on the stack. This function's frame covers the part that the step used. */
__attribute__((noinline)) static void scrub_stack(void) {
    uint8_t frames[STACK_SCRUB_LEN];
    explicit_bzero(frames, sizeof frames);
}

void handshake_step(struct handshake *handshake) {
    if (atomic_load_explicit(&handshake->cancelled, memory_order_relaxed))
        return;
    ERR_clear_error(); /* SSL_get_error reads the thread's queue */
    handshake->state = advance(handshake);
    if (handshake->state != HANDSHAKE_WANTS_INPUT) {
        SSL_free(handshake->ssl);
        handshake->ssl = NULL;
        ERR_clear_error();
    }
    scrub_stack();
}

void handshake_clear(struct handshake *handshake) {
    SSL_free(handshake->ssl);
    hello_info_free(&handshake->hello);
    sites_unref(handshake->sites);
    ticket_keys_unref(handshake->ticket_keys);
    buffer_free(&handshake->input);
    buffer_free(&handshake->output);
    buffer_free(&handshake->session_info);
    explicit_bzero(handshake, sizeof *handshake);
}
