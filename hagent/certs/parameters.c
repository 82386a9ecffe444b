#include "hagent/certs/parameters.h"

#include <openssl/err.h>

#include "hagent/certs/libssl.h"

enum { SECURITY_LEVEL = 2 }; /* 112 bits: RSA from 2048 bits, and no SHA-1 in a chain */

struct openssl_list {
    char text[512]; /* enough for every suite or group that a config can name */
};

static bool listed_before(const struct config_texts *names, size_t number) {
    for (size_t i = 0; i < number; i++)
        if (strcmp(names->items[i].text, names->items[number].text) == 0)
            return true;
    return false;
}

static struct openssl_list join(const struct config_texts *names, bool (*wanted)(SSL_CTX *, const char *),
                                SSL_CTX *context) {
    struct openssl_list list = { "" };
    struct writer out = writer_of(list.text, sizeof list.text - 1);
    for (size_t i = 0; i < names->count; i++) {
        if (listed_before(names, i) || !wanted(context, names->items[i].text))
            continue;
        put_bytes(&out, bytes_of(":", out.len > 0));
        put_bytes(&out, bytes_of_text(names->items[i].text));
    }
    return list;
}

static bool is_tls13_suite(SSL_CTX *context UNUSED, const char *name) {
    return config_suite_is_tls13(name);
}

static bool is_tls12_suite(SSL_CTX *context UNUSED, const char *name) {
    return !config_suite_is_tls13(name);
}

/* One config may serve machines with and without ML-KEM, which came with OpenSSL 3.5. */
static bool is_usable_group(SSL_CTX *context, const char *name) {
    bool usable = !config_group_is_hybrid(name) || SSL_CTX_set1_groups_list(context, name);
    ERR_clear_error();
    return usable;
}

/* The groups form one tuple, so that any key share among them is taken without a HelloRetryRequest. */
static bool set_groups(SSL_CTX *context, const struct config_texts *groups, struct error *error) {
    for (const struct config_text *group = groups->items; group < groups->items + groups->count; group++) {
        if (config_group_is_hybrid(group->text) || SSL_CTX_set1_groups_list(context, group->text))
            continue;
        ERR_clear_error();
        error_set(error, "%s lacks the group %s; remove it", OpenSSL_version(OPENSSL_VERSION), group->text);
        return config_error_at(group->place, error);
    }
    struct openssl_list list = join(groups, is_usable_group, context);
    if (list.text[0] && SSL_CTX_set1_groups_list(context, list.text))
        return true;
    ERR_clear_error();
    error_set(error, "%s lacks these groups; add X25519, or use OpenSSL 3.5 for ML-KEM",
              OpenSSL_version(OPENSSL_VERSION));
    return config_error_at(groups->items[0].place, error);
}

static bool set_suites(SSL_CTX *context, const struct config_texts *suites) {
    struct openssl_list tls12 = join(suites, is_tls12_suite, context);
    /* libssl refuses an empty list for TLS 1.2, which the config allows only where that version is off. */
    return SSL_CTX_set_ciphersuites(context, join(suites, is_tls13_suite, context).text) &&
           SSL_CTX_set_cipher_list(context, tls12.text[0] ? tls12.text : "ECDHE+AESGCM");
}

static void set_behaviour(SSL_CTX *context, const struct config_listener *listener) {
    SSL_CTX_clear_options(context, SSL_CTX_get_options(context));
    SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_NO_COMPRESSION |
                                     SSL_OP_NO_RENEGOTIATION |
                                     (listener->tickets == 0 ? SSL_OP_NO_TICKET : 0));
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
}

SSL_CTX *parameters_new_context(const struct config *config, const struct config_listener *listener,
                                struct error *error) {
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (context)
        set_behaviour(context, listener);
    bool done = context && set_suites(context, &listener->suites) &&
                SSL_CTX_set_min_proto_version(context, listener->min_version) &&
                SSL_CTX_set_max_proto_version(context, listener->max_version) &&
                SSL_CTX_set1_sigalgs_list(context, libssl_signatures) &&
                SSL_CTX_set1_client_sigalgs_list(context, libssl_signatures) &&
                SSL_CTX_set_num_tickets(context, listener->tickets) &&
                libssl_configure(context, config, listener);
    if (!done) {
        error_set(error, "cannot set up TLS: %s; check OpenSSL's providers", error_openssl_reason());
        config_error_at(listener->place, error);
    }
    if (!done || !set_groups(context, &listener->groups, error)) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_security_level(context, SECURITY_LEVEL);
    SSL_CTX_set_timeout(context, config->cluster.ticket_lifetime / 1000);
    return context;
}
