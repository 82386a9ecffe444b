#include "hagent/certs/hello.h"

#include <arpa/inet.h>
#include <openssl/err.h>

#include "common/config/routing.h"
#include "hagent/certs/alpn_challenge.h"
#include "hagent/certs/hello_info.h"
#include "hagent/certs/libssl.h"

enum { SERVER_NAME_MAX = 255 };

/* RFC 6066, 3. Like libssl, which parses it again later, this takes exactly one name. */
static bool read_server_name(SSL *ssl, struct bytes *name) {
    struct bytes extension;
    *name = (struct bytes){ 0 };
    if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension.at, &extension.len))
        return true;
    struct reader in = reader_of(extension);
    size_t list_len = take_u16(&in);
    bool well_formed = list_len == in.rest.len && take_u8(&in) == TLSEXT_NAMETYPE_host_name;
    *name = take_bytes(&in, take_u16(&in));
    return well_formed && !in.overrun && in.rest.len == 0 && name->len <= SERVER_NAME_MAX;
}

/* libssl resumes a session only under the context that it was made under. */
static bool bind_session(const struct tls_listener *tls, SSL *ssl, struct bytes name, enum client_auth auth,
                         const struct client_trust *trust) {
    uint8_t inputs[CONFIG_NAME_SIZE + 1 + SHA256_DIGEST_LENGTH + SERVER_NAME_MAX],
        digest[SHA256_DIGEST_LENGTH];
    struct writer out = writer_of(inputs, sizeof inputs);
    put_bytes(&out, bytes_of(tls->listener->name, strlen(tls->listener->name) + 1));
    put_u8(&out, (uint8_t)auth);
    if (trust)
        put_bytes(&out, bytes_of(trust->digest, sizeof trust->digest));
    put_bytes(&out, name);
    for (size_t i = out.len - name.len; !out.overrun && i < out.len; i++)
        inputs[i] = name_lower(inputs[i]);
    return !out.overrun && EVP_Digest(inputs, out.len, digest, NULL, tls->sha256, NULL) &&
           SSL_set_session_id_context(ssl, digest, sizeof digest);
}

static const struct client_trust *trust_of(const struct tls_listener *tls,
                                           const struct config_client_policy *policy) {
    if (policy == &tls->listener->client)
        return tls->trust;
    return tls->route_trusts[CONTAINER_OF(policy, struct config_route, client) - tls->config->routes];
}

static int refuse(int *alert, int description, int reason) {
    ERR_raise(ERR_LIB_SSL, reason); /* or the log would only say that a callback failed */
    *alert = description;
    return SSL_CLIENT_HELLO_ERROR;
}

static bool is_challenge(const SSL *ssl) {
    const struct hello_info *info = hello_info_of(ssl);
    return info && info->is_challenge;
}

/* The CA has no client certificate, so no policy applies. Hence no ticket is issued, and none is taken. */
static int on_challenge(SSL *ssl, int *alert, struct bytes name) {
    hello_info_of(ssl)->is_challenge = true;
    SSL_set_verify(ssl, SSL_VERIFY_NONE, NULL);
    libssl_disable_tickets(ssl);
    bool done = SSL_set_session_id_context(ssl, (const uint8_t *)ALPN_CHALLENGE_PROTOCOL,
                                           strlen(ALPN_CHALLENGE_PROTOCOL)) &&
                alpn_challenge_answer(ssl, name);
    return done ? SSL_CLIENT_HELLO_SUCCESS : refuse(alert, SSL_AD_INTERNAL_ERROR, ERR_R_INTERNAL_ERROR);
}

/* Runs before any ticket is tried, and again after a HelloRetryRequest, when the name may be another. */
static int on_hello(SSL *ssl, int *alert, void *context) {
    const struct tls_listener *tls = context;
    struct bytes name;
    bool well_formed = read_server_name(ssl, &name);
    hello_info_note_hello(ssl, name);
    if (!well_formed)
        return refuse(alert, SSL_AD_DECODE_ERROR, SSL_R_BAD_EXTENSION);
    /* Only for a name in `domain`, or the ACME client could get certificates for the other sites too. */
    if (is_challenge(ssl) || (hello_info_of(ssl) && alpn_challenge_is_asked(ssl, name) &&
                              config_acme_domain(&tls->config->acme, name)))
        return on_challenge(ssl, alert, name);
    if (tls->listener->strict_sni && !catalog_find(&tls->catalog, name))
        return refuse(alert, SSL_AD_UNRECOGNIZED_NAME, SSL_R_TLSV1_UNRECOGNIZED_NAME);
    const struct config_client_policy *policy = routing_client_policy(tls->config, tls->listener, name);
    const struct client_trust *trust = trust_of(tls, policy);
    if (!client_trust_apply(trust, policy->auth, ssl) || !bind_session(tls, ssl, name, policy->auth, trust))
        return refuse(alert, SSL_AD_INTERNAL_ERROR, ERR_R_MALLOC_FAILURE);
    return SSL_CLIENT_HELLO_SUCCESS;
}

/* Only a name that is acknowledged goes into the session, from which a resumed TLS 1.2 connection reads it.
 */
static int on_server_name(SSL *ssl UNUSED, int *alert UNUSED, void *context UNUSED) {
    return SSL_TLSEXT_ERR_OK;
}

/* A client that was given an IP address sends no name (RFC 6066, 3), and looks for that address in the
 * certificate. */
static const struct site *site_of(const struct tls_listener *tls, const SSL *ssl) {
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    const struct hello_info *info = name ? NULL : hello_info_of(ssl);
    char address[INET6_ADDRSTRLEN];
    if (info && info->local.version != 0)
        name =
            inet_ntop(info->local.version == 4 ? AF_INET : AF_INET6, info->local.ip, address, sizeof address);
    const struct site *site = catalog_find(&tls->catalog, bytes_of_text(name));
    return site ? site : tls->catalog.fallback;
}

static int on_certificate(SSL *ssl, void *context) {
    const struct tls_listener *tls = context;
    const struct site *site = site_of(tls, ssl);
    if (is_challenge(ssl))
        return true;
    if (tls->catalog.count ==
        0) { /* until the first order succeeds; libssl would blame the client's algorithms */
        ERR_raise(ERR_LIB_SSL, SSL_R_NO_CERTIFICATE_ASSIGNED);
        return false;
    }
    return libssl_serve_site(ssl, site, tls->catalog.fallback);
}

static int on_status_request(SSL *ssl, void *context) {
    const struct site *site = site_of(context, ssl);
    for (enum key_kind kind = 0; kind < KIND_COUNT; kind++) {
        const struct identity *identity = site->by_kind[kind];
        if (!identity || identity->key != SSL_get_privatekey(ssl) ||
            !staple_fresh(&identity->staple, time(NULL)))
            continue;
        struct bytes der = identity->staple.der;
        uint8_t *copy = OPENSSL_memdup(der.at, der.len); /* which the SSL comes to own */
        if (copy && SSL_set_tlsext_status_ocsp_resp(ssl, copy, (long)der.len))
            return SSL_TLSEXT_ERR_OK;
    }
    return SSL_TLSEXT_ERR_NOACK;
}

static struct bytes find_protocol(struct bytes offered, const char *wanted) {
    for (struct reader in = reader_of(offered); in.rest.len > 0 && !in.overrun;) {
        struct bytes protocol = take_bytes(&in, take_u8(&in));
        if (bytes_equal(protocol, bytes_of_text(wanted)))
            return protocol;
    }
    return (struct bytes){ 0 };
}

static int on_alpn(SSL *ssl, const uint8_t **chosen, uint8_t *chosen_len, const uint8_t *list,
                   unsigned list_len, void *context) {
    const struct config_listener *listener = ((const struct tls_listener *)context)->listener;
    struct bytes offered = bytes_of(list, list_len);
    bool speaks_http1 = false;
    if (is_challenge(ssl)) {
        *chosen = (const uint8_t *)ALPN_CHALLENGE_PROTOCOL;
        *chosen_len = strlen(ALPN_CHALLENGE_PROTOCOL);
        return SSL_TLSEXT_ERR_OK;
    }
    for (size_t i = 0; i < listener->alpn.count; i++) {
        struct bytes protocol = find_protocol(offered, listener->alpn.items[i].text);
        if (protocol.len > 0) {
            *chosen = protocol.at;
            *chosen_len = (uint8_t)protocol.len;
            return SSL_TLSEXT_ERR_OK;
        }
        speaks_http1 = speaks_http1 || strcmp(listener->alpn.items[i].text, "http/1.1") == 0;
    }
    /* `curl --http1.0` offers only that. */
    if (listener->alpn.count == 0 || (speaks_http1 && find_protocol(offered, "http/1.0").len > 0))
        return SSL_TLSEXT_ERR_NOACK;
    return SSL_TLSEXT_ERR_ALERT_FATAL; /* RFC 7301, 3.2 */
}

bool hello_install(struct tls_listener *tls) {
    SSL_CTX *context = tls->context;
    SSL_CTX_set_client_hello_cb(context, on_hello, tls);
    SSL_CTX_set_tlsext_servername_callback(context, on_server_name);
    client_trust_install(context);
    SSL_CTX_set_cert_cb(context, on_certificate, tls);
    SSL_CTX_set_tlsext_status_cb(context, on_status_request);
    SSL_CTX_set_tlsext_status_arg(context, tls);
    SSL_CTX_set_alpn_select_cb(context, on_alpn, tls);
    return libssl_set_fallback(context, tls->catalog.fallback);
}
