#include "common/tls/export.h"

#include <pthread.h>

#include "common/tls/kdf.h"
#include "common/tls/record.h"

static int export_index = -1;

static void make_index(void) {
    export_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, NULL);
}

static bool have_index(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return pthread_once(&once, make_index) == 0 && export_index >= 0;
}

static uint8_t hex_value(char digit) { /* with no branch or table, since the digits are secret */
    return (uint8_t)((digit & 0xf) + 9 * (digit >> 6 & 1));
}

/* A line is a label, the client's random and a secret, the last two in hexadecimal. */
static void on_key_line(const SSL *ssl, const char *line) {
    static const char labels[][sizeof "CLIENT_TRAFFIC_SECRET_0 "] = {
        [TLS_SERVER] = "SERVER_TRAFFIC_SECRET_0 ",
        [TLS_CLIENT] = "CLIENT_TRAFFIC_SECRET_0 ",
    };
    enum tls_side side = line[0] == 'S' ? TLS_SERVER : TLS_CLIENT;
    if (strncmp(line, labels[side], sizeof labels[side] - 1) != 0 || !have_index())
        return;
    struct tls_export *export = SSL_get_ex_data(ssl, export_index);
    const char *digits = strrchr(line, ' ') + 1;
    size_t len = strlen(digits) / 2;
    if (!export || len > TLS_SECRET_MAX)
        return;
    uint8_t *secret = side == TLS_SERVER ? export->secrets.server : export->secrets.client;
    for (size_t i = 0; i < len; i++)
        secret[i] = (uint8_t)(hex_value(digits[2 * i]) << 4 | hex_value(digits[2 * i + 1]));
    export->logged_len[side] = (uint8_t)len;
}

/* libssl does not tell its sequence numbers, so count the records that pass under each side's last key:
 * tickets in TLS 1.3, and in TLS 1.2 a Finished, which may come in several. */
static void on_message(int writing, int version UNUSED, int type, const void *message, size_t len, SSL *ssl,
                       void *argument) {
    struct tls_export *export = argument;
    if (type != SSL3_RT_HEADER || len == 0)
        return;
    enum tls_side sender = !SSL_is_server(ssl) == !writing ? TLS_SERVER : TLS_CLIENT;
    struct tls_position *position = writing ? &export->cursor.write : &export->cursor.read;
    if (*(const uint8_t *)message == CONTENT_CHANGE_CIPHER_SPEC && SSL_version(ssl) == TLS1_2_VERSION) {
        export->changed_cipher[sender] = true;
        position->sequence = 0;
    } else if (export->changed_cipher[sender] || export->logged_len[sender] > 0) {
        position->sequence++;
    }
}

void tls_export_enable(SSL_CTX *context) {
    SSL_CTX_set_keylog_callback(context, on_key_line);
}

bool tls_export_begin(SSL *ssl, struct tls_export *export) {
    if (!have_index() || SSL_set_ex_data(ssl, export_index, export) != 1)
        return false;
    SSL_set_read_ahead(ssl, 0); /* or libssl would swallow the record behind Finished */
    SSL_set_msg_callback(ssl, on_message);
    SSL_set_msg_callback_arg(ssl, export);
    return true;
}

static bool export_key_block(const SSL *ssl, const struct tls_suite *suite, struct tls_secrets *secrets) {
    struct { /* RFC 5246, 6.3 */
        uint8_t label[sizeof "key expansion" - 1], server[SSL3_RANDOM_SIZE], client[SSL3_RANDOM_SIZE];
    } seed;
    uint8_t master[SSL_MAX_MASTER_KEY_LENGTH], block[2 * TLS_SECRET_MAX];
    size_t block_len = (size_t)2 * suite->secret_len;
    bytes_copy(seed.label, BYTES_LITERAL("key expansion"));
    bool ok =
        SSL_get_server_random(ssl, seed.server, sizeof seed.server) == sizeof seed.server &&
        SSL_get_client_random(ssl, seed.client, sizeof seed.client) == sizeof seed.client &&
        SSL_SESSION_get_master_key(SSL_get_session(ssl), master, sizeof master) == sizeof master &&
        kdf_prf(suite->hash, bytes_of(master, sizeof master), bytes_of(&seed, sizeof seed), block, block_len);
    if (ok)
        tls_suite_split_key_block(suite, bytes_of(block, block_len), secrets);
    explicit_bzero(master, sizeof master);
    explicit_bzero(block, sizeof block);
    return ok;
}

static uint16_t fragment_limit_of(const SSL *ssl) { /* RFC 6066, 4 */
    uint8_t code = SSL_SESSION_get_max_fragment_length(SSL_get_session(ssl));
    bool limited = code >= TLSEXT_max_fragment_length_512 && code <= TLSEXT_max_fragment_length_4096;
    return (uint16_t)(limited ? 256 << code : RECORD_PLAINTEXT_MAX);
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
    if (suite->version == TLS_VERSION_12) {
        if (export->cursor.read.sequence == 0 ||
            export->cursor.write.sequence == 0) /* nonce 0 is Finished's */
            return error_set(error, "libssl did not report its records");
        if (!export_key_block(ssl, suite, &export->secrets))
            return error_set(error, "the key block could not be derived: %s", error_openssl_reason());
    } else if (export->logged_len[TLS_SERVER] != suite->secret_len ||
               export->logged_len[TLS_CLIENT] != suite->secret_len) {
        return error_set(error, "libssl did not give up the traffic secrets");
    }
    export->secrets.version = suite->version;
    export->secrets.suite = suite->number;
    export->secrets.secret_len = suite->secret_len;
    export->secrets.fragment_limit = fragment_limit_of(ssl);
    SSL_set_shutdown(ssl,
                     SSL_SENT_SHUTDOWN | SSL_RECEIVED_SHUTDOWN); /* or SSL_free would spoil the session */
    return true;
}
