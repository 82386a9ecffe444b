/* The keys of [route NAME], and the checks that span several of them. */
#include <strings.h>

#include "common/config/rule_keys.h"
#include "common/config/validate.h"

/* clang-format off */
#define SECTION struct config_route
static const struct config_key keys[] = {
    NAMED("listener", listeners, WORDS, NULL, PLAIN, "The listeners that it applies to. Unset: all."),
    KEY(sni, HOSTS, NULL, PLAIN, "Match the name in the handshake."),
    KEY(host, HOSTS, NULL, PLAIN, "Match the request's Host."),
    NAMED("path", paths, URL_PATHS, NULL, PLAIN, "Match these paths and all below them, by whole segments."),
    NAMED("header", headers, FIELDS, NULL, PLAIN, "Match a field with that value, or with any if none is given."),
    KEY(alpn, WORDS, NULL, PLAIN, "Match the negotiated protocol."),
    KEY(backend, BACKEND, NULL, PLAIN, "Where matching traffic goes."),
    NAMED("client_auth", client.auth, CHOICE, NULL, CLIENT_AUTHS,
          "Replaces the listener's `client_auth` for the names in `sni` and `host`, or for `path`."),
    NAMED("client_ca", client.ca, PATH, NULL, PLAIN,
          "The CAs for these names. Unset: the listener's, with its CRLs."),
    NAMED("client_crl", client.crl, PATH, NULL, PLAIN, "The revocation lists of those CAs, in one file."),
    RULE_KEYS,
};
/* clang-format on */

static bool needs_http(const struct config_route *route) {
    return route->host.count + route->paths.count + route->headers.count > 0 || route->rules.redirect.text;
}

bool route_covers_listener(const struct config_route *route, const struct config_listener *listener) {
    if (listener->mode == MODE_TCP && needs_http(route))
        return false;
    for (size_t i = 0; i < route->listeners.count; i++)
        if (route->listeners.items[i].text == listener->name)
            return true;
    return route->listeners.count == 0;
}

/* `listener` is NULL if the route has none in http mode. */
static bool refuse_tcp_mode(const struct parse_state *state, const struct parsed_section *section,
                            const char *listener) {
    static const char *const http_keys[] = { "host", "path", "header", "redirect" };
    const char *const *key = http_keys;
    while (!key_written(section, *key))
        key++;
    if (listener)
        return validate_refuse(state, key_place(section, *key),
                               "%s needs http mode, but [listener %s] is in tcp mode; match by sni instead",
                               *key, listener);
    return validate_refuse(state, key_place(section, *key),
                           "%s needs a listener in http mode; match by sni instead", *key);
}

static bool resolve_listeners(const struct parse_state *state, const struct parsed_section *section,
                              struct config_route *route) {
    for (size_t i = 0; i < route->listeners.count; i++) {
        struct config_text *name = &route->listeners.items[i];
        const struct parsed_section *found = validate_resolve(state, SECTION_LISTENER, *name);
        if (!found)
            return false;
        name->text = found->name; /* routing compares these pointers, not the text */
        if (needs_http(route) && state->config->listeners[found->number].mode == MODE_TCP)
            return refuse_tcp_mode(state, section, found->name);
    }
    return true;
}

static bool check_headers(const struct parse_state *state, struct config_route *route) {
    const struct config_field *headers = route->headers.items;
    for (size_t i = 0; i < route->headers.count; i++) {
        if (i == RULE_FIELDS_MAX)
            return validate_refuse(state, headers[i].place, "header has more than %d fields; split the route",
                                   RULE_FIELDS_MAX);
        if (name_equal(headers[i].name, BYTES_LITERAL("host")))
            return validate_refuse(state, headers[i].place,
                                   "HTTP/2 has no Host field; write host = NAME instead");
        size_t first = 0;
        while (!name_equal(headers[first].name, headers[i].name))
            first++;
        route->header_names += first == i;
    }
    return true;
}

/* A route without a CA takes that of its listeners, if they agree on one. */
static void inherit_ca(const struct config *config, struct config_route *route) {
    const struct config_client_policy *shared = NULL;
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_client_policy *policy = &config->listeners[i].client;
        if (!route_covers_listener(route, &config->listeners[i]))
            continue;
        if (shared && !config_same_trust(shared, policy))
            return;
        shared = policy;
    }
    if (shared) {
        route->client.ca = shared->ca;
        route->client.crl = route->client.crl.text ? route->client.crl : shared->crl;
    }
}

static bool check_path_policy(const struct parse_state *state, const struct parsed_section *section,
                              struct config_route *route) {
    if (route->client.auth == CLIENT_AUTH_OPTIONAL)
        return validate_refuse(state, key_place(section, "client_auth"),
                               "a handshake knows no path or header, so `optional` cannot depend on one; "
                               "write required, or move client_auth to the listener");
    if (!validate_client_policy(state, section, &route->client))
        return false;
    route->needs_certificate = route->client.auth == CLIENT_AUTH_REQUIRED;
    route->waives_certificate = route->client.auth == CLIENT_AUTH_NONE;
    route->client.auth = route->needs_certificate ? CLIENT_AUTH_OPTIONAL : CLIENT_AUTH_UNSET;
    return true;
}

static bool check_route_policy(const struct parse_state *state, const struct parsed_section *section,
                               struct config_route *route) {
    if (route->client.auth > CLIENT_AUTH_NONE && !route->client.ca.text)
        inherit_ca(state->config, route);
    if (route->paths.count + route->headers.count > 0 && route->alpn.count == 0)
        return check_path_policy(state, section, route);
    if (route->client.auth != CLIENT_AUTH_UNSET &&
        (route->sni.count + route->host.count == 0 || route->alpn.count > 0))
        return validate_refuse(state, key_place(section, "client_auth"),
                               "client_auth in a route goes by name or path alone; give the route sni, host "
                               "or path and no alpn, or "
                               "move client_auth to the listener");
    return validate_client_policy(state, section, &route->client);
}

/* Also gives the name the listener's spelling, since ALPN compares bytes. */
static bool offered(const struct config *config, const struct config_route *route,
                    struct config_text *protocol) {
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *listener = &config->listeners[i];
        for (size_t j = 0; j < listener->alpn.count; j++) {
            if (strcasecmp(listener->alpn.items[j].text, protocol->text) == 0 &&
                route_covers_listener(route, listener)) {
                protocol->text = listener->alpn.items[j].text;
                return true;
            }
        }
    }
    return false;
}

static bool check_route(struct parse_state *state, const struct parsed_section *section) {
    const struct config *config = state->config;
    struct config_route *route = &config->routes[section->number];
    if (!rules_check(state, section, &route->rules, offsetof(SECTION, rules)) ||
        !resolve_listeners(state, section, route) || !check_headers(state, route) ||
        !validate_resolve_backend(state, section, &route->backend) ||
        !check_route_policy(state, section, route))
        return false;
    if (!route_affects_requests(route) && route->client.auth == CLIENT_AUTH_UNSET)
        return validate_refuse(state, section->place,
                               "[route %s] does nothing; add backend, redirect, allow or client_auth",
                               section->name);
    for (size_t i = 0; i < route->alpn.count; i++)
        if (!offered(config, route, &route->alpn.items[i]))
            return validate_refuse(state, route->alpn.items[i].place,
                                   "no listener of this route offers \"%.80s\"; add it to "
                                   "the listener's alpn",
                                   route->alpn.items[i].text);
    bool covers_any = false;
    for (size_t i = 0; i < config->listener_count; i++) {
        if (!route_covers_listener(route, &config->listeners[i]))
            continue;
        covers_any = true;
        if (!validate_send_proxy(state, &config->listeners[i], route->backend, section))
            return false;
    }
    return covers_any || !needs_http(route) || refuse_tcp_mode(state, section, NULL);
}

const struct config_section route_section = { "route", keys, ARRAY_LEN(keys), check_route };
