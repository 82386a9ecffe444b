/* What a config says about one connection or request. docs/routing.md has the rules in full.
 * Nothing here gets slower with the number of names or paths. */
#pragma once

#include "common/config/config.h"

enum { ROUTE_LIMITS_MAX = 4 };

struct route_query {
    struct bytes sni, host, alpn; /* each may be empty; the host is without its port */
    struct bytes target;          /* path and query; empty in tcp mode */
    /* NULL in tcp mode. `wanted` has no value if any will do. */
    bool (*has_field)(const void *fields, const struct config_field *wanted);
    const void *fields;
    struct ip_port client;
    bool has_certificate;
};

enum route_verdict {
    ROUTE_FOUND,
    ROUTE_NONE,              /* neither a route nor the listener has a backend or a redirect for it */
    ROUTE_MISDIRECTED,       /* the host needs a handshake under its own name */
    ROUTE_AMBIGUOUS,         /* some backends would read the path as one that a route guards */
    ROUTE_DENIED,            /* by `allow` or `deny` */
    ROUTE_NEEDS_CERTIFICATE, /* by the `client_auth` of a route with a path or header */
    ROUTE_NO_MEMORY,
};

enum client_identity {
    IDENTITY_WITHHELD, /* the handshake's CA is not one that this backend has agreed to */
    IDENTITY_UNASKED,  /* the config asks for no certificate; one from before a reload is still passed on */
    IDENTITY_ASKED,
};

struct route_match {
    const struct config_listener *listener;
    const struct config_route *route;       /* the best that matches, or NULL */
    const struct config_route *destination; /* the best with a backend or redirect; NULL: the listener's */
    const struct config_route *refused_by;  /* after a refusal; NULL: the listener */
    const struct config_backend *backend;
    const char *redirect;
    unsigned destination_segments,
        stripped_segments; /* of the path: what `destination` matched, and what to remove */
    const struct config_route
        *limits[ROUTE_LIMITS_MAX]; /* whose max_request_rate counts; none: the listener's */
    size_t limit_count;
    enum client_identity identity;
    bool has_rules;    /* whether the route, the destination or the listener sets any */
    bool guards_paths; /* whether any route of the config does */
};

const struct config_listener *routing_listener(const struct config *config, struct bytes name);

/* Fills in `match` whatever the verdict, so that a refusal gets its route's response fields too. */
enum route_verdict routing_match(const struct config *config, const struct config_listener *listener,
                                 const struct route_query *query, struct route_match *match);

/* For a request that is too malformed to be matched: it gets the listener's rules. */
void routing_match_listener(const struct config_listener *listener, struct route_match *match);

/* The rules of the route, the destination or the listener: the first of them that sets the key at that
 * offset. */
const struct config_rules *routing_rules_at(const struct route_match *match, size_t offset);
#define ROUTING_RULE(match, member) (routing_rules_at(match, offsetof(struct config_rules, member))->member)

/* Appends where `match` redirects the target to. A URL without a path gets the request's. A URL's own path
 * replaces what the route matched, and one with a query or a fragment is used as it is. False without memory.
 */
MUST_CHECK bool routing_location(const struct route_match *match, struct bytes target, struct buffer *out);

/* What a handshake under that name asks for. Never NULL, and never CLIENT_AUTH_UNSET. */
const struct config_client_policy *
routing_client_policy(const struct config *config, const struct config_listener *listener, struct bytes name);
/* Whether a certificate that passed `checked` was also verified as `wanted` demands. */
bool routing_policy_covers(const struct config_client_policy *checked,
                           const struct config_client_policy *wanted);
