#include "common/tls/suite.h"

static const struct tls_suite suites[] = {
    /* RFC 8446, B.4 */
    { "TLS_AES_128_GCM_SHA256", TLS_VERSION_13, 0x1301, AEAD_AES_128_GCM, HASH_SHA256, 16, 0, 32 },
    { "TLS_AES_256_GCM_SHA384", TLS_VERSION_13, 0x1302, AEAD_AES_256_GCM, HASH_SHA384, 32, 0, 48 },
    { "TLS_CHACHA20_POLY1305_SHA256", TLS_VERSION_13, 0x1303, AEAD_CHACHA20_POLY1305, HASH_SHA256, 32, 0,
      32 },
    /* RFC 5289, 3.2 */
    { "ECDHE-ECDSA-AES128-GCM-SHA256", TLS_VERSION_12, 0xc02b, AEAD_AES_128_GCM, HASH_SHA256, 16, 8, 20 },
    { "ECDHE-ECDSA-AES256-GCM-SHA384", TLS_VERSION_12, 0xc02c, AEAD_AES_256_GCM, HASH_SHA384, 32, 8, 36 },
    { "ECDHE-RSA-AES128-GCM-SHA256", TLS_VERSION_12, 0xc02f, AEAD_AES_128_GCM, HASH_SHA256, 16, 8, 20 },
    { "ECDHE-RSA-AES256-GCM-SHA384", TLS_VERSION_12, 0xc030, AEAD_AES_256_GCM, HASH_SHA384, 32, 8, 36 },
    /* RFC 7905, 2 */
    { "ECDHE-RSA-CHACHA20-POLY1305", TLS_VERSION_12, 0xcca8, AEAD_CHACHA20_POLY1305, HASH_SHA256, 32, 0, 44 },
    { "ECDHE-ECDSA-CHACHA20-POLY1305", TLS_VERSION_12, 0xcca9, AEAD_CHACHA20_POLY1305, HASH_SHA256, 32, 0,
      44 },
};

const struct tls_suite *tls_suite_find(uint16_t version, uint16_t number) {
    for (const struct tls_suite *suite = suites; suite < suites + ARRAY_LEN(suites); suite++)
        if (suite->version == version && suite->number == number)
            return suite;
    return NULL;
}

void tls_suite_split_key_block(const struct tls_suite *suite, struct bytes block,
                               struct tls_secrets *secrets) {
    size_t iv_len = suite->secret_len - suite->key_len;
    struct reader in = reader_of(block);
    bytes_copy(secrets->client, take_bytes(&in, suite->key_len));
    bytes_copy(secrets->server, take_bytes(&in, suite->key_len));
    bytes_copy(secrets->client + suite->key_len, take_bytes(&in, iv_len));
    bytes_copy(secrets->server + suite->key_len, take_bytes(&in, iv_len));
}
