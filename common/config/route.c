/* The keys of [route NAME], and the checks that span several of them. */
#include <strings.h>

#include "common/config/key_table.h"
#include "common/config/validate.h"

/* clang-format off */
#define SECTION struct config_route
static const struct config_key keys[] = {
    NAMED("listener", listeners, WORDS, NULL, PLAIN, "The listeners that it applies to. Unset: all."),
    KEY(sni, HOSTS, NULL, PLAIN, "Match the name in the handshake."),
    KEY(host, HOSTS, NULL, PLAIN, "Match the request's Host. Such a route never applies in tcp mode."),
    KEY(alpn, WORDS, NULL, PLAIN, "Match the negotiated protocol."),
    KEY(backend, BACKEND, NULL, PLAIN, "Where matching traffic goes."),
    NAMED("client_auth", client.auth, CHOICE, NULL, CLIENT_AUTHS,
          "Replaces the listener's `client_auth` for the names in `sni` and `host`."),
    NAMED("client_ca", client.ca, PATH, NULL, PLAIN,
          "The CAs for these names. Unset: the listener's, with its CRLs."),
    NAMED("client_crl", client.crl, PATH, NULL, PLAIN, "The revocation lists of those CAs, in one file."),
};
/* clang-format on */

static bool resolve_listeners(const struct parse_state *state, struct config_route *route) {
    for (size_t i = 0; i < route->listeners.count; i++) {
        struct config_text *name = &route->listeners.items[i];
        const struct parsed_section *found = validate_resolve(state, SECTION_LISTENER, *name);
        if (!found)
            return false;
        name->text = found->name; /* routing compares these pointers, not the text */
        if (route->host.count > 0 && state->config->listeners[found->number].mode == MODE_TCP)
            return validate_refuse(state, route->host.items[0].place,
                                   "[listener %s] is in tcp mode and reads no Host; match by sni instead",
                                   found->name);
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

static bool check_route_policy(const struct parse_state *state, const struct parsed_section *section,
                               struct config_route *route) {
    if (route->client.auth > CLIENT_AUTH_NONE && !route->client.ca.text)
        inherit_ca(state->config, route);
    if (route->client.auth != CLIENT_AUTH_UNSET &&
        (route->sni.count + route->host.count == 0 || route->alpn.count > 0))
        return validate_refuse(
            state, key_place(section, "client_auth"),
            "client_auth in a route goes by name alone; give the route sni or host and no alpn, or "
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
    if (!resolve_listeners(state, route) || !validate_resolve_backend(state, section, &route->backend) ||
        !check_route_policy(state, section, route))
        return false;
    if (!route->backend && route->client.auth == CLIENT_AUTH_UNSET)
        return validate_refuse(state, section->place, "[route %s] does nothing; add backend or client_auth",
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
    if (!covers_any && route->host.count > 0)
        return validate_refuse(state, route->host.items[0].place,
                               "only a listener in http mode reads Host; match by sni instead");
    return true;
}

const struct config_section route_section = { "route", keys, ARRAY_LEN(keys), check_route };
