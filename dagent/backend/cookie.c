#include "dagent/backend/cookie.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "common/config/text_file.h"

enum { BLOCK_LEN = 16, VALUE_LEN = 2 * BLOCK_LEN, CANDIDATES_MAX = 4 };

struct cookie_name {
    char text[COOKIE_NAME_MAX + 8];
};

static struct cookie_name name_of(const struct config_backend *backend) {
    struct cookie_name name;
    if (backend->cookie_name.text)
        (void)snprintf(name.text, sizeof name.text, "%s", backend->cookie_name.text);
    else
        (void)snprintf(name.text, sizeof name.text, "cssl_%s", backend->name);
    return name;
}

/* One block of AES-256, under HMAC-SHA-256 of the backend's name with cookie_secret as the key. */
static bool transform(const struct config_backend *backend, bool encrypt, uint8_t block[BLOCK_LEN]) {
    const char *secret = backend->cookie_secret.text ? backend->cookie_secret.text : "C-SSL sticky cookie";
    uint8_t key[32];
    int len;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool done = cipher &&
                EVP_Q_mac(NULL, "HMAC", NULL, "SHA256", NULL, secret, strlen(secret),
                          (const uint8_t *)backend->name, strlen(backend->name), key, sizeof key, NULL) &&
                EVP_CipherInit_ex(cipher, EVP_aes_256_ecb(), NULL, key, NULL, encrypt) &&
                EVP_CIPHER_CTX_set_padding(cipher, 0) &&
                EVP_CipherUpdate(cipher, block, &len, block, BLOCK_LEN);
    EVP_CIPHER_CTX_free(cipher);
    OPENSSL_cleanse(key, sizeof key);
    return done;
}

/* The block is the hash and eight zeroes, which a value that we did not make is most unlikely to yield. */
static uint64_t decode(const struct config_backend *backend, struct bytes value) {
    char text[VALUE_LEN + 1];
    uint8_t block[BLOCK_LEN] = { 0 };
    size_t len = 0;
    if (value.len != VALUE_LEN || !bytes_to_text(value, text, sizeof text) ||
        !OPENSSL_hexstr2buf_ex(block, sizeof block, &len, text, '\0') || len != BLOCK_LEN ||
        !transform(backend, false, block)) {
        ERR_clear_error();
        return 0;
    }
    struct reader in = reader_of(bytes_of(block, sizeof block));
    uint64_t hash = take_u64(&in);
    return take_u64(&in) == 0 ? hash : 0;
}

uint64_t sticky_cookie_find(const struct config_backend *backend,
                            struct bytes field_value) { /* RFC 6265, 4.2.1 */
    struct cookie_name name = name_of(backend);
    size_t name_len = strlen(name.text), candidates = 0;
    uint64_t hash = 0;
    for (struct bytes rest = field_value; rest.len > 0 && hash == 0 && candidates < CANDIDATES_MAX;) {
        const uint8_t *end = memchr(rest.at, ';', rest.len);
        size_t len = end ? (size_t)(end - rest.at) : rest.len;
        struct bytes pair = text_trim(bytes_first(rest, len));
        rest = bytes_after(rest, len + 1);
        if (pair.len > name_len && pair.at[name_len] == '=' && bytes_start_with(pair, name.text)) {
            hash = decode(backend, bytes_after(pair, name_len + 1));
            candidates++;
        }
    }
    return hash;
}

bool sticky_cookie_format(const struct config_backend *backend, uint64_t server_hash,
                          struct sticky_cookie *cookie) {
    uint8_t block[BLOCK_LEN] = { 0 };
    char value[VALUE_LEN + 1];
    struct writer out = writer_of(block, sizeof block);
    put_u64(&out, server_hash);
    return transform(backend, true, block) &&
           OPENSSL_buf2hexstr_ex(value, sizeof value, NULL, block, sizeof block, '\0') &&
           snprintf(cookie->text, sizeof cookie->text, "%s=%s; Path=/; Secure; HttpOnly; SameSite=Lax",
                    name_of(backend).text, value) > 0;
}
