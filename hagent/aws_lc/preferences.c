#include "hagent/aws_lc/preferences.h"

enum { GROUPS_MAX = 16 };

static bool is_chacha(const SSL_CIPHER *suite) {
    return SSL_CIPHER_get_cipher_nid(suite) == NID_chacha20_poly1305;
}

static bool is_tls13(const SSL_CIPHER *suite) {
    return SSL_CIPHER_get_min_version(suite) == TLS1_3_VERSION;
}

/* The suite's place in the client's list, or SIZE_MAX. */
static size_t place_of(const SSL_CIPHER *suite, struct bytes offered) {
    struct reader in = reader_of(offered);
    for (size_t place = 0; in.rest.len >= 2; place++)
        if (take_u16(&in) == SSL_CIPHER_get_protocol_id(suite))
            return place;
    return SIZE_MAX;
}

/* A client without AES instructions says so by putting ChaCha20 first. */
static bool wants_chacha(struct bytes offered) {
    for (struct reader in = reader_of(offered); in.rest.len >= 2;) {
        const SSL_CIPHER *suite = SSL_get_cipher_by_value(take_u16(&in));
        if (suite)
            return is_chacha(suite);
    }
    return false;
}

static bool choose_tls13_suite(SSL *ssl, struct bytes offered, bool chacha_first) {
    const STACK_OF(SSL_CIPHER) *ours = SSL_get_ciphers(ssl);
    const SSL_CIPHER *best = NULL, *clients_best = NULL;
    for (size_t i = 0, first_place = SIZE_MAX; i < sk_SSL_CIPHER_num(ours); i++) {
        const SSL_CIPHER *suite = sk_SSL_CIPHER_value(ours, i);
        size_t place = is_tls13(suite) ? place_of(suite, offered) : SIZE_MAX;
        if (place == SIZE_MAX)
            continue;
        if (!best || (chacha_first && is_chacha(suite)))
            best = suite;
        if (place < first_place) {
            first_place = place;
            clients_best = suite;
        }
    }
    return best == clients_best || SSL_set_ciphersuites(ssl, SSL_CIPHER_standard_name(best));
}

static bool put_tls12_chacha_first(SSL *ssl) {
    const STACK_OF(SSL_CIPHER) *ours = SSL_get_ciphers(ssl);
    char list[512] = "";
    struct writer out = writer_of(list, sizeof list - 1);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < sk_SSL_CIPHER_num(ours); i++) {
            const SSL_CIPHER *suite = sk_SSL_CIPHER_value(ours, i);
            if (is_tls13(suite) || is_chacha(suite) != (round == 0))
                continue;
            put_bytes(&out, bytes_of(":", out.len > 0));
            put_bytes(&out, bytes_of_text(SSL_CIPHER_get_name(suite)));
        }
    }
    return !out.overrun && SSL_set_cipher_list(ssl, list);
}

static bool has_share(struct bytes extension, uint16_t group) { /* RFC 8446, 4.2.8 */
    for (struct reader in = reader_of(bytes_after(extension, 2)); in.rest.len > 0 && !in.overrun;) {
        if (take_u16(&in) == group)
            return true;
        take_bytes(&in, take_u16(&in));
    }
    return false;
}

/* The others stay behind it, in case that the client ends up with TLS 1.2. */
static bool put_shared_group_first(SSL *ssl, const struct config_texts *names, struct bytes shares) {
    uint16_t groups[GROUPS_MAX];
    size_t count = 0, first = SIZE_MAX;
    for (size_t i = 0; i < names->count && count < GROUPS_MAX; i++) {
        uint16_t group = config_group_number(names->items[i].text);
        bool repeated = false;
        for (size_t j = 0; j < count; j++)
            repeated = repeated || groups[j] == group;
        if (repeated)
            continue;
        if (first == SIZE_MAX && has_share(shares, group))
            first = count;
        groups[count++] = group;
    }
    if (first == 0 || first == SIZE_MAX)
        return true;
    uint16_t shared = groups[first];
    memmove(groups + 1, groups, first * sizeof groups[0]);
    groups[0] = shared;
    return SSL_set1_group_ids(ssl, groups, count);
}

static enum ssl_select_cert_result_t on_hello(const SSL_CLIENT_HELLO *hello) {
    SSL *ssl = hello->ssl;
    const struct config_listener *listener = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    struct bytes offered = bytes_of(hello->cipher_suites, hello->cipher_suites_len), shares = { 0 };
    bool chacha_first = wants_chacha(offered), done = !chacha_first || put_tls12_chacha_first(ssl);
    if (done && listener->max_version >= TLS1_3_VERSION &&
        SSL_early_callback_ctx_extension_get(hello, TLSEXT_TYPE_key_share, &shares.at, &shares.len))
        done = choose_tls13_suite(ssl, offered, chacha_first) &&
               put_shared_group_first(ssl, &listener->groups, shares);
    return done ? ssl_select_cert_success : ssl_select_cert_error;
}

bool preferences_install(SSL_CTX *context, const struct config_listener *listener) {
    SSL_CTX_set_select_certificate_cb(context, on_hello);
    return SSL_CTX_set_app_data(context, listener);
}
