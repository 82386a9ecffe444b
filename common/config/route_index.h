/* Finds the routes that match a request, in a time that depends on neither the number of names nor of paths.
 * Each name has a tree of path segments. routing.c chooses among what is found here. */
#pragma once

#include "common/config/names.h"
#include "common/config/path.h"
#include "common/config/routing.h"

struct route_index {
    struct name_index listeners;
    struct name_index by_host, by_sni; /* to path trees; a route with both lists is under its hosts */
    struct path_node *nameless;        /* NULL if every route has a name */
    /* For the handshake: routes with a client-certificate policy, under all their names. */
    struct name_index policies, path_policies;
    const struct config_route **nameless_path_policies;
    size_t nameless_path_policy_count;
    bool has_paths, has_sni, has_guards, has_path_guards;
};

struct route_search {
    const struct route_index *index;
    const struct config_listener *listener;
    const struct route_query *query;
    const struct request_path *path;
};

struct route_candidate {
    const struct config_route *route;
    size_t precision;  /* of its name: SIZE_MAX if exact, a wildcard's length, or 0 without a name */
    unsigned depth;    /* of its path: 0 without one, and otherwise one more than the number of segments */
    struct bytes path; /* the standard reading of that path */
    bool exact;        /* false if only an unusual reading of the request's path matches */
};

enum route_scope {
    ROUTES_CONTENDING, /* the exact ones that could be chosen */
    ROUTES_EXACT,
    ROUTES_ANY_READING,
};

typedef void route_visitor(void *context, const struct route_candidate *candidate);

/* A route may be visited more than once. */
void route_index_visit(const struct route_search *search, enum route_scope scope, route_visitor *visit,
                       void *context);

/* The route in `policies` or `path_policies` that has the most precise match for the name, or NULL. */
const struct config_route *route_index_policy(const struct name_index *policies,
                                              const struct config_listener *listener, struct bytes name);

/* Whether `a` is preferred: by name, then path, then headers, then order in the file. */
bool route_outranks(const struct route_candidate *a, const struct route_candidate *b);

/* In routing.c: routing_match without the listener's own `allow` and `deny`, and never ROUTE_NONE. */
enum route_verdict routing_match_routes(const struct route_search *search, struct route_match *match);
