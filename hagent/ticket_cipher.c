/* libssl builds the ticket of RFC 5077, 4; see SSL_CTX_set_tlsext_ticket_key_evp_cb(3). */
#include "hagent/ticket_cipher.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>

#include "hagent/handshake.h"

enum { TICKET_ERROR = -1, TICKET_NO_KEY, TICKET_KEYED, TICKET_KEYED_RENEW };

static int on_ticket(SSL *ssl, uint8_t *name, uint8_t *iv, EVP_CIPHER_CTX *cipher, EVP_MAC_CTX *mac,
                     int sealing) {
    const struct ticket_keys *keys = ((const struct handshake *)SSL_get_app_data(ssl))->ticket_keys;
    const struct ticket_key *key = !keys ? NULL : sealing ? keys->sealing : ticket_keys_find(keys, name);
    if (!key)
        return TICKET_NO_KEY;
    if (sealing) {
        memcpy(name, key->name, TICKET_KEY_NAME_LEN);
        if (RAND_bytes(iv, EVP_CIPHER_get_iv_length(keys->cipher)) != 1)
            return TICKET_ERROR;
    }
    OSSL_PARAM params[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)"SHA2-256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, (void *)key->secret.mac,
                                          sizeof key->secret.mac),
        OSSL_PARAM_END,
    };
    if (EVP_CipherInit_ex2(cipher, keys->cipher, key->secret.cipher, iv, sealing, NULL) != 1 ||
        EVP_MAC_CTX_set_params(mac, params) != 1)
        return TICKET_ERROR;
    /* A TLS 1.3 client uses each ticket once (RFC 8446, C.4), so it always needs another. */
    bool renew = !sealing && keys->sealing && (key->retired || SSL_version(ssl) == TLS1_3_VERSION);
    return renew ? TICKET_KEYED_RENEW : TICKET_KEYED;
}

void ticket_cipher_install(SSL_CTX *context) {
    SSL_CTX_set_tlsext_ticket_key_evp_cb(context, on_ticket);
}
