/* The keys of [listener NAME], and the checks that span several of them. */
#include <strings.h>

#include "common/config/rule_keys.h"
#include "common/config/validate.h"

/* clang-format off */
#define VERSIONS CHOICES({ "1.2", 0x0303 }, { "1.3", 0x0304 }, { "TLSv1.2", 0x0303 }, { "TLSv1.3", 0x0304 }, \
                         { "TLS1.2", 0x0303 }, { "TLS1.3", 0x0304 }, { "TLS 1.2", 0x0303 }, { "TLS 1.3", 0x0304 })

/* Only ECDHE with an AEAD that a DAgent implements. The values are IANA's. */
static const struct key_choice suites[] = {
    { "TLS_AES_128_GCM_SHA256", 0x1301 },
    { "TLS_AES_256_GCM_SHA384", 0x1302 },
    { "TLS_CHACHA20_POLY1305_SHA256", 0x1303 },
    { "ECDHE-ECDSA-AES128-GCM-SHA256", 0xc02b }, { "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 0xc02b },
    { "ECDHE-RSA-AES128-GCM-SHA256", 0xc02f },   { "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 0xc02f },
    { "ECDHE-ECDSA-AES256-GCM-SHA384", 0xc02c }, { "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 0xc02c },
    { "ECDHE-RSA-AES256-GCM-SHA384", 0xc030 },   { "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0xc030 },
    { "ECDHE-ECDSA-CHACHA20-POLY1305", 0xcca9 }, { "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca9 },
    { "ECDHE-RSA-CHACHA20-POLY1305", 0xcca8 },   { "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca8 },
    { NULL, 0 },
};

static const struct key_choice groups[] = {
    { "X25519MLKEM768", 0x11ec }, { "SecP256r1MLKEM768", 0x11eb }, { "SecP384r1MLKEM1024", 0x11ed },
    { "X25519", 29 }, { "X448", 30 },
    { "P-256", 23 }, { "P256", 23 }, { "secp256r1", 23 }, { "prime256v1", 23 },
    { "P-384", 24 }, { "P384", 24 }, { "secp384r1", 24 },
    { "P-521", 25 }, { "P521", 25 }, { "secp521r1", 25 },
    { NULL, 0 },
};

#define SECTION struct config_listener
static const struct config_key keys[] = {
    NAMED("address", addresses, ADDRESSES, NULL, PLAIN, "Where clients connect. Required."),
    KEY(mode, CHOICE, "http", CHOICES({ "http", MODE_HTTP }, { "tcp", MODE_TCP }),
        "`http` proxies requests; `tcp` relays any protocol."),
    KEY(backend, BACKEND, NULL, PLAIN, "The backend for traffic that matches no route."),
    NAMED("certificate", certificates, PATHS, NULL, PLAIN, "Files, folders or globs. Required without `domain`."),
    NAMED("domain", domains, HOSTS, NULL, PLAIN, "Names whose certificates are got and renewed by [ACME](acme.md)."),
    NAMED("key", keys, SOURCES, NULL, PLAIN,
          "Files, folders, globs or provider URIs, for keys that are not in or beside their certificate."),
    KEY(key_passphrase_file, PATH, NULL, PLAIN,
        "A file whose first line is the passphrase of encrypted keys, or the PIN for provider URIs."),
    KEY(default_name, HOST, NULL, PLAIN,
        "A client that sends an unknown name or none gets this name's certificate. Unset: the first one."),
    KEY(strict_sni, SWITCH, "no", PLAIN, "Refuse a client that sends an unknown name or none."),
    KEY(min_version, CHOICE, "1.2", VERSIONS, "The oldest TLS version."),
    KEY(max_version, CHOICE, "1.3", VERSIONS, "The newest TLS version."),
    KEY(suites, CHOICES,
        "TLS_AES_128_GCM_SHA256, TLS_AES_256_GCM_SHA384, TLS_CHACHA20_POLY1305_SHA256, "
        "ECDHE-ECDSA-AES128-GCM-SHA256, ECDHE-RSA-AES128-GCM-SHA256, ECDHE-ECDSA-AES256-GCM-SHA384, "
        "ECDHE-RSA-AES256-GCM-SHA384, ECDHE-ECDSA-CHACHA20-POLY1305, ECDHE-RSA-CHACHA20-POLY1305",
        .choices = suites, "Cipher suites of both versions, best first, by OpenSSL's or IANA's names."),
    KEY(groups, CHOICES, "X25519MLKEM768, X25519, P-256, P-384", .choices = groups,
        "Key exchange groups, best first. Those with ML-KEM are left out where OpenSSL lacks them."),
    KEY(alpn, WORDS, NULL, PLAIN,
        "Protocols to offer, best first, or `none`. Unset: `h2, http/1.1` in http mode, `none` in tcp mode."),
    KEY(tickets, COUNT, "1", RANGE(0, 8), "Session tickets per TLS 1.3 handshake. 0 turns all resumption off."),
    NAMED("client_auth", client.auth, CHOICE, "none", CLIENT_AUTHS, "Whether clients show a certificate."),
    NAMED("client_ca", client.ca, PATH, NULL, PLAIN, "The CAs that issue client certificates."),
    NAMED("client_crl", client.crl, PATH, NULL, PLAIN, "The revocation lists of those CAs, in one file."),
    KEY(accept_proxy, NETWORKS, NULL, PLAIN, "These peers must send a PROXY header; no other may."),
    KEY(trust_forwarded, NETWORKS, NULL, PLAIN, "These clients' forwarding and identity headers are kept."),
    KEY(require_close_notify, SWITCH, "yes", PLAIN,
        "In tcp mode, a FIN without close_notify reaches the backend as a reset."),
    KEY(handshake_timeout, DURATION, "10s", TIMEOUT, "From accepting a connection to the end of its handshake."),
    KEY(header_timeout, DURATION, "30s", TIMEOUT, "From a request's first byte to the end of its head."),
    KEY(idle_timeout, DURATION, "5m", TIMEOUT, "How long a connection may be silent while no request is open."),
    KEY(stream_timeout, DURATION, "1h", TIMEOUT,
          "How long it may be silent during a request, in a tunnel or in tcp mode."),
    KEY(max_header_size, SIZE, "64k", RANGE(KIB, 128 * KIB), "The largest head of a request or response."),
    KEY(max_streams, COUNT, "128", RANGE(1, 10000), "Open streams per HTTP/2 connection."),
    KEY(tcp_keepalive, DURATION, "0", RANGE(0, SECONDS(32767)),
        "How long a connection may be silent before TCP probes the client. 0: never."),
    KEY(redirect_from, ADDRESSES, NULL, PORT(80), "Where plain HTTP is answered with a redirect to this listener."),
    KEY(redirect_port, COUNT, NULL, RANGE(1, 65535), "The port in those redirects. Unset: that of `address`."),
    KEY(acme_challenges, PATH, NULL, PLAIN, "A certbot `--webroot`, whose challenges are served at `redirect_from`."),
    RULE_KEYS,
};
/* clang-format on */

enum { ALPN_NAME_MAX = 255, ALPN_COUNT_MAX = 32 }; /* the first is from RFC 7301, 3.1 */

static bool check_versions(const struct parse_state *state, const struct parsed_section *section,
                           const struct config_listener *listener) {
    if (listener->min_version > listener->max_version)
        return validate_refuse(state, key_place(section, "min_version"),
                               "min_version is above max_version; swap them");
    bool has_suite[2] = { false, false }, has_classic_group = false;
    for (size_t i = 0; i < listener->suites.count; i++)
        has_suite[config_suite_is_tls13(listener->suites.items[i].text)] = true;
    for (size_t i = 0; i < listener->groups.count; i++)
        has_classic_group = has_classic_group || !config_group_is_hybrid(listener->groups.items[i].text);
    if (listener->min_version == 0x0303 && !has_suite[0])
        return validate_refuse(state, key_place(section, "suites"),
                               "suites has none for TLS 1.2; add one such as "
                               "ECDHE-ECDSA-AES128-GCM-SHA256, or set min_version = 1.3");
    if (listener->max_version == 0x0304 && !has_suite[1])
        return validate_refuse(state, key_place(section, "suites"),
                               "suites has none for TLS 1.3; add one such as "
                               "TLS_AES_128_GCM_SHA256, or set max_version = 1.2");
    if (listener->min_version == 0x0303 && !has_classic_group)
        return validate_refuse(state, key_place(section, "groups"),
                               "groups has none for TLS 1.2; add X25519, or set min_version = 1.3");
    return true;
}

static const char *http_protocol(const char *typed) {
    static const char *const names[] = { "h2", "http/1.1", "http/1.0" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (strcasecmp(typed, names[i]) == 0)
            return names[i];
    return NULL;
}

static bool choose_alpn(const struct parse_state *state, struct config_listener *listener) {
    static struct config_text http_default[] = { { .text = "h2" }, { .text = "http/1.1" } };
    struct config_texts *alpn = &listener->alpn;
    if (alpn->count == 1 && strcasecmp(alpn->items[0].text, "none") == 0) {
        alpn->count = 0;
        return true;
    }
    for (size_t i = 0; i < alpn->count; i++) {
        struct config_text *item = &alpn->items[i];
        const char *known = http_protocol(item->text);
        if (!known && listener->mode == MODE_HTTP)
            return validate_refuse(state, item->place,
                                   "http mode cannot speak \"%.80s\"; choose from h2, http/1.1 and "
                                   "http/1.0, or set mode = tcp",
                                   item->text);
        if (i >= ALPN_COUNT_MAX || strlen(item->text) > ALPN_NAME_MAX)
            return validate_refuse(state, item->place,
                                   "alpn is too long; list at most %d names of up to %d bytes",
                                   ALPN_COUNT_MAX, ALPN_NAME_MAX);
        item->text = known ? known : item->text;
    }
    if (alpn->count == 0 && listener->mode == MODE_HTTP)
        *alpn = (struct config_texts){ http_default, ARRAY_LEN(http_default) };
    return true;
}

static bool check_plain_http(struct parse_state *state, const struct parsed_section *section,
                             struct config_listener *listener) {
    if (listener->acme_challenges.text && listener->redirect_from.count == 0)
        return validate_refuse(state, listener->acme_challenges.place,
                               "a CA asks for challenges on port 80; add redirect_from = :80");
    if (listener->mode == MODE_TCP && listener->rules.redirect.text)
        return validate_refuse(state, key_place(section, "redirect"),
                               "redirect needs http mode; remove either it or mode = tcp");
    for (size_t i = 0; listener->redirect_port == 0 && i < listener->addresses.count; i++)
        listener->redirect_port = listener->addresses.items[i].endpoint.port;
    if (listener->redirect_port == 0) /* it has only Unix sockets */
        listener->redirect_port = 443;
    return validate_unique_addresses(state, &state->addresses, &listener->redirect_from);
}

uint16_t config_group_number(const char *group) {
    const struct key_choice *choice = groups;
    while (choice->word && strcmp(choice->word, group) != 0)
        choice++;
    return (uint16_t)choice->value;
}

bool listener_admits_peer(const struct config_listener *listener, const struct ip_port *peer) {
    return access_admits(&listener->rules.access, peer) ||
           (listener->mode == MODE_HTTP && config_networks_contain(&listener->trust_forwarded, peer));
}

static bool check_listener(struct parse_state *state, const struct parsed_section *section) {
    struct config_listener *listener = &state->config->listeners[section->number];
    if (listener->addresses.count == 0)
        return validate_refuse(state, section->place,
                               "[listener %s] has no address; add one, as in address = :443", section->name);
    if (listener->strict_sni && listener->default_name.text)
        return validate_refuse(state, listener->default_name.place,
                               "strict_sni leaves no use for default_name; remove one of the two");
    return validate_unique_addresses(state, &state->addresses, &listener->addresses) &&
           rules_check(state, section, &listener->rules, offsetof(SECTION, rules)) &&
           check_plain_http(state, section, listener) &&
           validate_resolve_backend(state, section, &listener->backend) &&
           validate_send_proxy(state, listener, listener->backend, section) &&
           validate_client_policy(state, section, &listener->client) &&
           check_versions(state, section, listener) && choose_alpn(state, listener);
}

const struct config_section listener_section = { "listener", keys, ARRAY_LEN(keys), check_listener };
