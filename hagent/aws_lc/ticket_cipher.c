/* AWS-LC shows no session before it resumes it, and keeps no data of ours in one. So the ticket is our own:
 * the key's name, a random nonce, and under XChaCha20-Poly1305 the end of the client's certificate, its CAs
 * and the session. */
#include "hagent/ticket_cipher.h"

#include <openssl/aead.h>
#include <openssl/hkdf.h>
#include <openssl/rand.h>

#include "hagent/certs/libssl.h"
#include "hagent/handshake.h"

#define KEY_LABEL "cssl ticket 1 on AWS-LC" /* keeps this cipher's key apart from OpenSSL's */

enum {
    NONCE_LEN = 24,
    TAG_LEN = 16,
    HEADER_LEN = TICKET_KEY_NAME_LEN + NONCE_LEN,
    TICKET_MAX = 12 * 1024, /* it must fit a second ClientHello, for which AWS-LC allows 16 KiB */
};

static const struct ticket_keys *keys_of(const SSL *ssl) {
    return ((const struct handshake *)SSL_get_app_data(ssl))->ticket_keys;
}

/* `out` may be where `in` is. */
static bool apply_cipher(bool sealing, const struct ticket_key *key, const uint8_t *header, struct bytes in,
                         uint8_t *out, size_t *len, size_t size) {
    uint8_t derived[32];
    EVP_AEAD_CTX cipher;
    EVP_AEAD_CTX_zero(&cipher);
    bool ok =
        HKDF_expand(derived, sizeof derived, EVP_sha256(), key->secret.cipher, sizeof key->secret.cipher,
                    (const uint8_t *)KEY_LABEL, strlen(KEY_LABEL)) &&
        EVP_AEAD_CTX_init(&cipher, EVP_aead_xchacha20_poly1305(), derived, sizeof derived, TAG_LEN, NULL) &&
        (sealing ? EVP_AEAD_CTX_seal : EVP_AEAD_CTX_open)(&cipher, out, len, size,
                                                          header + TICKET_KEY_NAME_LEN, NONCE_LEN, in.at,
                                                          in.len, header, TICKET_KEY_NAME_LEN);
    EVP_AEAD_CTX_cleanup(&cipher);
    explicit_bzero(&cipher, sizeof cipher);
    explicit_bzero(derived, sizeof derived);
    return ok;
}

static size_t overhead(SSL *ssl) {
    return HEADER_LEN + sizeof(uint64_t) + sizeof(uint16_t) + libssl_client_cas(ssl).len + TAG_LEN;
}

static int seal_ticket(SSL *ssl, uint8_t *ticket, size_t *len, size_t size, const uint8_t *session,
                       size_t session_len) {
    const struct ticket_key *key = keys_of(ssl) ? keys_of(ssl)->sealing : NULL;
    if (!key || size > TICKET_MAX) { /* a ticket has been promised by now, so it gets one that nobody opens */
        ticket[0] = 0;
        *len = 1;
        return true;
    }
    const X509 *client = SSL_get0_peer_certificate(ssl);
    struct bytes cas = libssl_client_cas(ssl);
    struct writer content = writer_of(ticket + HEADER_LEN, size - HEADER_LEN);
    put_u64(&content, client ? (uint64_t)loader_time(X509_get0_notAfter(client)) : UINT64_MAX);
    put_u16(&content, (uint16_t)cas.len);
    put_bytes(&content, cas);
    put_bytes(&content, bytes_of(session, session_len));
    memcpy(ticket, key->name, TICKET_KEY_NAME_LEN);
    bool ok = !content.overrun && RAND_bytes(ticket + TICKET_KEY_NAME_LEN, NONCE_LEN) &&
              apply_cipher(true, key, ticket, bytes_of(content.at, content.len), content.at, len,
                           size - HEADER_LEN);
    *len = ok ? HEADER_LEN + *len : 0;
    return ok;
}

static enum ssl_ticket_aead_result_t open_ticket(SSL *ssl, uint8_t *session, size_t *len, size_t size,
                                                 const uint8_t *ticket, size_t ticket_len) {
    const struct ticket_key *key = ticket_len > HEADER_LEN ? ticket_keys_find(keys_of(ssl), ticket) : NULL;
    if (!key || !apply_cipher(false, key, ticket, bytes_after(bytes_of(ticket, ticket_len), HEADER_LEN),
                              session, len, size)) {
        ERR_clear_error();
        return ssl_ticket_aead_ignore_ticket;
    }
    struct reader content = reader_of(bytes_of(session, *len));
    uint64_t expires = take_u64(&content);
    struct bytes cas = take_bytes(&content, take_u16(&content));
    /* Each resumption brings a new ticket, so a client could otherwise outlive its certificate for ever. */
    if (content.overrun || expires <= (uint64_t)time(NULL) || !libssl_set_client_cas(ssl, cas))
        return ssl_ticket_aead_ignore_ticket;
    memmove(session, content.rest.at, content.rest.len);
    *len = content.rest.len;
    return ssl_ticket_aead_success;
}

void ticket_cipher_install(SSL_CTX *context) {
    static const SSL_TICKET_AEAD_METHOD method = { overhead, seal_ticket, open_ticket };
    SSL_CTX_set_ticket_aead_method(context, &method);
}
