#include "bench/load/light_crypto.h"

#include <openssl/core_names.h>

#include "bench/load/load.h"
#include "common/tls/record.h"

static struct {
    EVP_MD *sha256;
    EVP_MD_CTX *scratch;
    EVP_MAC_CTX *hmac;
    EVP_CIPHER_CTX *cipher;
    EVP_PKEY_CTX *exchange;
    EVP_PKEY *server_key;
    uint8_t own_share[SHARE_LEN];
    struct secret hash_of_nothing;
} crypto;

static void must(bool succeeded, const char *what) {
    if (!succeeded)
        die("the light client cannot %s", what);
}

void light_crypto_init(void) {
    if (crypto.sha256)
        return;
    char digest[] = "SHA256";
    OSSL_PARAM settings[] = { OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
                              OSSL_PARAM_END };
    EVP_PKEY *own_key = EVP_PKEY_Q_keygen(NULL, NULL, "X25519");
    size_t len = SHARE_LEN;
    must(own_key && EVP_PKEY_get_raw_public_key(own_key, crypto.own_share, &len), "make a key");
    crypto.sha256 = EVP_MD_fetch(NULL, digest, NULL);
    crypto.scratch = EVP_MD_CTX_new();
    crypto.hmac = EVP_MAC_CTX_new(EVP_MAC_fetch(NULL, "HMAC", NULL));
    crypto.cipher = EVP_CIPHER_CTX_new();
    crypto.exchange = EVP_PKEY_CTX_new(own_key, NULL);
    crypto.server_key = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, crypto.own_share, SHARE_LEN);
    must(crypto.sha256 && crypto.scratch && crypto.hmac && crypto.cipher && crypto.exchange &&
             crypto.server_key && EVP_MAC_CTX_set_params(crypto.hmac, settings) &&
             EVP_PKEY_derive_init(crypto.exchange) > 0 &&
             EVP_CipherInit_ex(crypto.cipher, EVP_aes_128_gcm(), NULL, NULL, NULL, 1) &&
             EVP_Digest("", 0, crypto.hash_of_nothing.at, NULL, crypto.sha256, NULL),
         "set up libcrypto");
}

struct bytes own_key_share(void) {
    return bytes_of(crypto.own_share, SHARE_LEN);
}

struct secret shared_secret(struct bytes server_share) {
    struct secret shared;
    size_t len = sizeof shared.at;
    must(EVP_PKEY_set1_encoded_public_key(crypto.server_key, server_share.at, server_share.len) > 0 &&
             EVP_PKEY_derive_set_peer_ex(crypto.exchange, crypto.server_key, 0) > 0 &&
             EVP_PKEY_derive(crypto.exchange, shared.at, &len) > 0,
         "use the server's key share");
    return shared;
}

EVP_MD_CTX *transcript_new(void) {
    EVP_MD_CTX *transcript = EVP_MD_CTX_new();
    must(transcript && EVP_DigestInit_ex(transcript, crypto.sha256, NULL), "start a hash");
    return transcript;
}

void transcript_add(EVP_MD_CTX *transcript, struct bytes message) {
    must(EVP_DigestUpdate(transcript, message.at, message.len), "hash");
}

struct secret transcript_hash(const EVP_MD_CTX *transcript) {
    struct secret hash;
    must(EVP_MD_CTX_copy_ex(crypto.scratch, transcript) && EVP_DigestFinal_ex(crypto.scratch, hash.at, NULL),
         "hash");
    return hash;
}

struct secret hmac(struct secret key, struct bytes input) {
    struct secret mac;
    size_t len;
    must(EVP_MAC_init(crypto.hmac, key.at, HASH_LEN, NULL) &&
             EVP_MAC_update(crypto.hmac, input.at, input.len) &&
             EVP_MAC_final(crypto.hmac, mac.at, &len, HASH_LEN),
         "compute an HMAC");
    return mac;
}

/* No output is longer than the hash, so HKDF-Expand is its first block alone (RFC 5869, 2.3). */
struct secret expand_label(struct secret secret, const char *label, struct bytes context, uint8_t len) {
    const struct bytes prefix = BYTES_LITERAL("tls13 ");
    uint8_t info[320];
    struct writer out = writer_of(info, sizeof info);
    put_u16(&out, len);
    put_u8(&out, (uint8_t)(prefix.len + strlen(label)));
    put_bytes(&out, prefix);
    put_bytes(&out, bytes_of_text(label));
    put_u8(&out, (uint8_t)context.len);
    put_bytes(&out, context);
    put_u8(&out, 1);
    return hmac(secret, bytes_of(info, out.len));
}

struct secret derive_secret(struct secret secret, const char *label, const EVP_MD_CTX *transcript_or_null) {
    struct secret hash = transcript_or_null ? transcript_hash(transcript_or_null) : crypto.hash_of_nothing;
    return expand_label(secret, label, secret_bytes(&hash), HASH_LEN);
}

struct secret finished_mac(struct secret base_key, const EVP_MD_CTX *transcript) {
    struct secret hash = transcript_hash(transcript);
    return hmac(expand_label(base_key, "finished", BYTES_LITERAL(""), HASH_LEN), secret_bytes(&hash));
}

struct traffic_keys traffic_keys_of(struct secret secret) {
    struct traffic_keys keys = { .sequence = 0 };
    struct secret key = expand_label(secret, "key", BYTES_LITERAL(""), KEY_LEN);
    struct secret iv = expand_label(secret, "iv", BYTES_LITERAL(""), NONCE_LEN);
    memcpy(keys.key, key.at, KEY_LEN);
    memcpy(keys.iv, iv.at, NONCE_LEN);
    return keys;
}

void record_crypt(struct traffic_keys *keys, bool seal, uint8_t *record, size_t len) {
    must(len > RECORD_HEADER_LEN + TAG_LEN, "open a record that is too short");
    uint8_t nonce[NONCE_LEN], *body = record + RECORD_HEADER_LEN, *tag = record + len - TAG_LEN;
    memcpy(nonce, keys->iv, NONCE_LEN);
    for (size_t i = 0; i < sizeof keys->sequence; i++)
        nonce[NONCE_LEN - 1 - i] ^= (uint8_t)(keys->sequence >> 8 * i);
    keys->sequence++;
    EVP_CIPHER_CTX *cipher = crypto.cipher;
    int written;
    must(EVP_CipherInit_ex(cipher, NULL, NULL, keys->key, nonce, seal) &&
             EVP_CipherUpdate(cipher, NULL, &written, record, RECORD_HEADER_LEN) &&
             EVP_CipherUpdate(cipher, body, &written, body, (int)(tag - body)) &&
             (seal || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_LEN, tag)) &&
             EVP_CipherFinal_ex(cipher, tag, &written) &&
             (!seal || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_LEN, tag)),
         seal ? "seal a record" : "open a record");
}
