#include "cli/acme/jws.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdlib.h>

#define BASE64URL_ALPHABET "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

enum { P256_LEN = 32, P256_DER_SIGNATURE_MAX = 72 };

char *base64url_encode(struct arena *arena, struct bytes binary) {
    char *text = arena_array(arena, (binary.len + 2) / 3 * 4 + 1, 1);
    int len = text ? EVP_EncodeBlock((uint8_t *)text, binary.at, (int)binary.len) : 0;
    for (int i = 0; i < len; i++)
        text[i] = (char)(text[i] == '+' ? '-' : text[i] == '/' ? '_' : text[i] == '=' ? '\0' : text[i]);
    return text;
}

struct bytes base64url_decode(struct arena *arena, struct bytes text) {
    while (text.len > 0 && text.at[text.len - 1] == '=')
        text.len--;
    size_t padded_len = (text.len + 3) / 4 * 4;
    uint8_t *padded = arena_array(arena, padded_len + 1, 1), *binary = arena_array(arena, padded_len + 1, 1);
    if (!padded || !binary || text.len % 4 == 1)
        return (struct bytes){ 0 };
    for (size_t i = 0; i < padded_len; i++)
        padded[i] = i >= text.len ? '=' : text.at[i] == '-' ? '+' : text.at[i] == '_' ? '/' : text.at[i];
    bool valid = EVP_DecodeBlock(binary, padded, (int)padded_len) == (int)(padded_len / 4 * 3);
    explicit_bzero(padded, padded_len);
    return bytes_of(binary, valid ? text.len * 3 / 4 : 0);
}

bool base64url_valid(const char *text) {
    return text[0] && !text[strspn(text, BASE64URL_ALPHABET)];
}

char *base64url_digest(struct arena *arena, const char *text) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    return text && SHA256((const uint8_t *)text, strlen(text), digest)
               ? base64url_encode(arena, bytes_of(digest, sizeof digest))
               : NULL;
}

/* Sorted keys and no spaces are what a thumbprint needs, and they suit every other use. */
static char *serialize(struct arena *arena, const json_t *value) {
    char *text = value ? json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    return arena_adopt(arena, text, free) ? text : NULL;
}

static char *encode_json(struct arena *arena, const json_t *value) {
    const char *text = serialize(arena, value);
    return text ? base64url_encode(arena, bytes_of_text(text)) : NULL;
}

static char *encode_coordinate(struct arena *arena, const EVP_PKEY *key, const char *parameter) {
    uint8_t bytes[P256_LEN];
    BIGNUM *number = NULL;
    bool done = EVP_PKEY_get_bn_param(key, parameter, &number) && BN_bn2binpad(number, bytes, P256_LEN) > 0;
    BN_free(number);
    return done ? base64url_encode(arena, bytes_of(bytes, sizeof bytes)) : NULL;
}

json_t *jws_public_key(struct arena *arena, const EVP_PKEY *key) {
    return json_pack("{ss ss ss ss}", "kty", "EC", "crv", "P-256", "x",
                     encode_coordinate(arena, key, OSSL_PKEY_PARAM_EC_PUB_X), "y",
                     encode_coordinate(arena, key, OSSL_PKEY_PARAM_EC_PUB_Y));
}

char *jws_thumbprint(struct arena *arena, const EVP_PKEY *key) {
    json_t *public_key = jws_public_key(arena, key);
    char *thumbprint = base64url_digest(arena, serialize(arena, public_key));
    json_decref(public_key);
    return thumbprint;
}

/* OpenSSL gives DER, and ES256 wants the two numbers side by side (RFC 7518, 3.4). */
static char *sign_es256(struct arena *arena, EVP_PKEY *key, struct bytes input) {
    uint8_t der[P256_DER_SIGNATURE_MAX], pair[2 * P256_LEN];
    size_t len = sizeof der;
    const uint8_t *at = der;
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    ECDSA_SIG *signature = signer && EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, key) == 1 &&
                                   EVP_DigestSign(signer, der, &len, input.at, input.len) == 1
                               ? d2i_ECDSA_SIG(NULL, &at, (long)len)
                               : NULL;
    bool done = signature && BN_bn2binpad(ECDSA_SIG_get0_r(signature), pair, P256_LEN) > 0 &&
                BN_bn2binpad(ECDSA_SIG_get0_s(signature), pair + P256_LEN, P256_LEN) > 0;
    ECDSA_SIG_free(signature);
    EVP_MD_CTX_free(signer);
    return done ? base64url_encode(arena, bytes_of(pair, sizeof pair)) : NULL;
}

static char *sign_hs256(struct arena *arena, struct bytes key, struct bytes input) {
    uint8_t mac[SHA256_DIGEST_LENGTH];
    return HMAC(EVP_sha256(), key.at, (int)key.len, input.at, input.len, mac, NULL)
               ? base64url_encode(arena, bytes_of(mac, sizeof mac))
               : NULL;
}

/* Signs with `key`, or else with `mac_key`. It takes the reference to `header`. */
static json_t *flatten(struct arena *arena, json_t *header, const json_t *payload, EVP_PKEY *key,
                       struct bytes mac_key) {
    const char *protected = encode_json(arena, header), *body = payload ? encode_json(arena, payload) : "";
    json_decref(header);
    struct bytes input =
        bytes_of_text(protected && body ? arena_printf(arena, "%s.%s", protected, body) : NULL);
    if (input.len == 0)
        return NULL;
    return json_pack("{ss ss ss}", "protected", protected, "payload", body, "signature",
                     key ? sign_es256(arena, key, input) : sign_hs256(arena, mac_key, input));
}

char *jws_sign(struct arena *arena, const struct jws_request *request) {
    const char *account = request->account_url;
    json_t *header = json_pack("{ss ss ss so}", "alg", "ES256", "nonce", request->nonce, "url", request->url,
                               account ? "kid" : "jwk",
                               account ? json_string(account) : jws_public_key(arena, request->key));
    json_t *signed_request = flatten(arena, header, request->payload, request->key, (struct bytes){ 0 });
    char *text = serialize(arena, signed_request);
    json_decref(signed_request);
    return text;
}

json_t *jws_bind_account(struct arena *arena, const EVP_PKEY *key, const char *url, const char *key_id,
                         struct bytes mac_key) {
    json_t *public_key = jws_public_key(arena, key);
    json_t *binding = public_key
                          ? flatten(arena, json_pack("{ss ss ss}", "alg", "HS256", "kid", key_id, "url", url),
                                    public_key, NULL, mac_key)
                          : NULL;
    json_decref(public_key);
    return binding;
}
