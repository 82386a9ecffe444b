/* A [route NAME] section. */
#pragma once

#include "common/config/rules.h"

/* It matches when each of its lists that is not empty has a match. Names are lower case and may start with
 * "*.". */
struct config_route {
    const char *name;
    struct config_place place;
    struct config_texts listeners, sni, host, alpn, paths;
    struct config_fields headers;
    size_t header_names;                  /* how many different names `headers` has */
    const struct config_backend *backend; /* or NULL */
    /* For handshakes under the names in `sni` and `host`. With a path or header, `client_auth = required`
     * makes this policy optional and sets needs_certificate, and `client_auth = none` only sets
     * waives_certificate. */
    struct config_client_policy client;
    bool needs_certificate, waives_certificate;
    struct config_rules rules;
};

struct config_listener;

/* Whether the listener is among the route's, whatever the names. */
bool route_covers_listener(const struct config_route *route, const struct config_listener *listener);

static inline bool route_has_destination(const struct config_route *route) {
    return route->backend || route->rules.redirect.text;
}

/* Whether it keeps some clients out. */
static inline bool route_restricts(const struct config_route *route) {
    return route->needs_certificate || access_restricts(&route->rules.access);
}

/* False if it is only a policy for handshakes. */
static inline bool route_affects_requests(const struct config_route *route) {
    return route->backend || route->rules.any_written || route->needs_certificate ||
           route->waives_certificate;
}
