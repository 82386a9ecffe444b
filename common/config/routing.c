#include "common/config/routing.h"

#include "common/base/http_text.h"
#include "common/config/guards.h"

const struct config_listener *routing_listener(const struct config *config, struct bytes name) {
    return name_index_first(&config->index->listeners, name);
}

/* The policy for all that goes by that name, whatever its path. */
static const struct config_client_policy *
name_policy(const struct route_index *index, const struct config_listener *listener, struct bytes name) {
    const struct config_route *route = route_index_policy(&index->policies, listener, name);
    return route ? &route->client : &listener->client;
}

/* A handshake comes before any path is known, so it must ask for what some path may need. */
static const struct config_client_policy *
handshake_policy(const struct route_index *index, const struct config_listener *listener, struct bytes name) {
    const struct config_client_policy *policy = name_policy(index, listener, name);
    if (policy->auth != CLIENT_AUTH_NONE)
        return policy;
    const struct config_route *route = route_index_policy(&index->path_policies, listener, name);
    for (size_t i = 0; !route && i < index->nameless_path_policy_count; i++)
        if (route_covers_listener(index->nameless_path_policies[i], listener))
            route = index->nameless_path_policies[i];
    return route ? &route->client : policy;
}

const struct config_client_policy *routing_client_policy(const struct config *config,
                                                         const struct config_listener *listener,
                                                         struct bytes name) {
    return handshake_policy(config->index, listener, name);
}

bool routing_policy_covers(const struct config_client_policy *checked,
                           const struct config_client_policy *wanted) {
    if (wanted == checked || wanted->auth == CLIENT_AUTH_NONE)
        return true;
    if (checked->auth == CLIENT_AUTH_NONE || strcmp(wanted->ca.text, checked->ca.text) != 0)
        return false;
    return !wanted->crl.text || config_same_trust(wanted, checked);
}

/* Even the connection's own policy can be unmet: the handshake may date from a config that asked for less. */
static bool policy_met(const struct config_client_policy *wanted,
                       const struct config_client_policy *handshake, const struct route_query *query) {
    return (wanted->auth != CLIENT_AUTH_REQUIRED || query->has_certificate) &&
           routing_policy_covers(handshake, wanted);
}

const struct config_rules *routing_rules_at(const struct route_match *match, size_t offset) {
    if (match->route && rules_written_at(&match->route->rules, offset))
        return &match->route->rules;
    if (match->destination && rules_written_at(&match->destination->rules, offset))
        return &match->destination->rules;
    return &match->listener->rules;
}

struct choice {
    struct route_candidate route, destination;
};

struct contest {
    struct choice named, nameless;
    const struct config_route *first_catch_all; /* a route with a destination and no name, path or header */
};

static bool has_only_names(const struct config_route *route) {
    return route->paths.count + route->headers.count == 0;
}

static void consider(void *context, const struct route_candidate *candidate) {
    struct contest *contest = context;
    struct choice *best = candidate->precision > 0 ? &contest->named : &contest->nameless;
    if (!best->route.route || route_outranks(candidate, &best->route))
        best->route = *candidate;
    if (!route_has_destination(candidate->route))
        return;
    if (!best->destination.route || route_outranks(candidate, &best->destination))
        best->destination = *candidate;
    if (candidate->precision == 0 && has_only_names(candidate->route) &&
        (!contest->first_catch_all || candidate->route < contest->first_catch_all))
        contest->first_catch_all = candidate->route;
}

static struct choice best_routes(const struct route_search *search) {
    struct contest contest = { 0 };
    route_index_visit(search, ROUTES_CONTENDING, consider, &contest);
    const struct config_route *named = contest.named.destination.route;
    /* Among routes without a path or header, a name does not outrank a nameless route that stands before it.
     */
    if (named && has_only_names(named) && contest.first_catch_all && contest.first_catch_all < named) {
        contest.named.destination.route = NULL;
        if (contest.named.route.route == named)
            contest.named.route.route = NULL;
    }
    return (struct choice){
        contest.named.route.route ? contest.named.route : contest.nameless.route,
        contest.named.destination.route ? contest.named.destination : contest.nameless.destination,
    };
}

static unsigned segments_of(const struct route_candidate *candidate) {
    return candidate->depth > 0 ? candidate->depth - 1 : 0;
}

void routing_match_listener(const struct config_listener *listener, struct route_match *match) {
    *match = (struct route_match){ .listener = listener,
                                   .backend = listener->backend,
                                   .redirect = listener->rules.redirect.text,
                                   .has_rules = listener->rules.any_written };
}

/* Fills in where the request would go, if nothing refuses it. */
static void choose(const struct route_search *search, struct route_match *match) {
    struct choice best = best_routes(search);
    routing_match_listener(search->listener, match);
    match->guards_paths = search->index->has_path_guards;
    if (!(match->route = best.route.route))
        return;
    match->has_rules |= match->route->rules.any_written;
    if ((match->destination = best.destination.route)) {
        match->backend = match->destination->backend;
        match->redirect = match->destination->rules.redirect.text;
        match->destination_segments = segments_of(&best.destination);
        match->has_rules |= match->destination->rules.any_written;
    }
    if (match->has_rules && ROUTING_RULE(match, strip_path))
        match->stripped_segments = match->destination && !RULE_WRITTEN(&match->route->rules, strip_path)
                                       ? match->destination_segments
                                       : segments_of(&best.route);
}

/* The same request, as if both its handshake and its Host had that name. */
struct renamed_search {
    struct route_query query;
    struct route_search search;
    struct route_match match;
};

static void choose_under(const struct route_search *search, struct bytes name,
                         struct renamed_search *renamed) {
    renamed->query = *search->query;
    renamed->query.sni = renamed->query.host = name;
    renamed->search = *search;
    renamed->search.query = &renamed->query;
    choose(&renamed->search, &renamed->match);
}

static bool same_treatment(const struct route_match *a, const struct route_match *b) {
    bool rules_differ =
        (a->route != b->route || a->destination != b->destination) && (a->has_rules || b->has_rules);
    return a->backend == b->backend && !rules_differ;
}

static bool is_domain_name(struct bytes host) {
    host = name_without_final_dot(host);
    return host.len > 0 && memchr(host.at, '.', host.len) && name_lower(host.at[host.len - 1]) >= 'a';
}

/* A browser sends a request over another name's HTTP/2 connection if the certificate covers both names (RFC
 * 9113, 9.1.1). Routes by sni must not then send it to the first name's backend. */
static bool belongs_on_own_connection(const struct route_search *search, const struct route_match *match,
                                      const struct renamed_search *own) {
    const struct route_query *query = search->query;
    if (query->sni.len == 0 || same_treatment(match, &own->match) ||
        (match->route && match->route->sni.count > 0 && match->route->host.count > 0))
        return false;
    bool both_by_sni =
        match->route && match->route->sni.count > 0 && own->match.route && own->match.route->sni.count > 0;
    return both_by_sni || (bytes_equal(query->alpn, BYTES_LITERAL("h2")) && is_domain_name(query->host));
}

/* For a request whose Host is not the name in its handshake. */
static bool is_misdirected(const struct route_search *search, const struct route_match *match,
                           const struct config_client_policy *handshake, bool passes_guards) {
    const struct route_query *query = search->query;
    struct bytes name = query->host.len > 0 ? query->host : query->sni;
    if (!policy_met(name_policy(search->index, search->listener, name), handshake, query))
        return true;
    if (search->listener->mode == MODE_TCP || (!search->index->has_sni && query->host.len > 0))
        return false;
    struct renamed_search own;
    choose_under(search, name, &own);
    /* Mixing two open names must not lead past both their routes to a backend that the listener guards. */
    if (own.match.backend != match->backend && !policy_met(&search->listener->client, handshake, query))
        return true;
    struct guard_scope scope = { .backend = own.match.backend };
    return belongs_on_own_connection(search, match, &own) ||
           (passes_guards && guards_check(&own.search, handshake, &scope).verdict != ROUTE_FOUND);
}

/* With strip_path, /api/admin reaches the backend as /admin, which a route to the same backend may guard. */
static struct guard_result check_stripped(const struct route_search *search, const struct route_match *match,
                                          const struct config_client_policy *handshake) {
    struct guard_result result = { .verdict = ROUTE_NO_MEMORY };
    struct buffer target = { 0 };
    struct request_path path = { 0 };
    if (path_strip(search->query->target, match->stripped_segments, &target) &&
        path_read(buffer_bytes(&target), &path)) {
        struct route_query without_fields =
            *search->query; /* or a header could choose another backend for it */
        without_fields.has_field = NULL;
        struct route_search stripped = { search->index, search->listener, &without_fields, &path };
        struct route_match direct;
        choose(&stripped, &direct);
        bool is_default = match->backend == direct.backend || match->backend == search->listener->backend;
        result =
            guards_check(&stripped, handshake, &(struct guard_scope){ match->backend, true, is_default });
    }
    path_free(&path);
    buffer_free(&target);
    return result;
}

/* A client may shake hands under a name with a policy, and then ask for a host without one. The identity goes
 * along only if this very request, path and fields included, would reach the same backend under the first
 * name. Any other backend has not agreed to that CA, and may serve names for which it believes the identity
 * fields. */
static enum client_identity identity_for(const struct route_search *search, const struct route_match *match,
                                         const struct config_client_policy *handshake, bool other_host) {
    const struct route_query *query = search->query;
    if (handshake != name_policy(search->index, search->listener, query->sni))
        return IDENTITY_WITHHELD; /* it was asked for on behalf of another path */
    bool asked = handshake->auth != CLIENT_AUTH_NONE;
    if (other_host && query->host.len > 0 && (asked || query->has_certificate) &&
        name_policy(search->index, search->listener, query->host)->auth == CLIENT_AUTH_NONE) {
        struct renamed_search home;
        choose_under(search, query->sni, &home);
        if (home.match.backend != match->backend)
            return IDENTITY_WITHHELD;
    }
    return asked ? IDENTITY_ASKED : IDENTITY_UNASKED;
}

enum route_verdict routing_match_routes(const struct route_search *search, struct route_match *match) {
    const struct route_query *query = search->query;
    const struct config_client_policy *handshake =
        handshake_policy(search->index, search->listener, query->sni);
    bool other_host = !name_equal(query->host, query->sni);
    choose(search, match);
    struct guard_result guards =
        guards_check(search, handshake, &(struct guard_scope){ .backend = match->backend });
    if (other_host ? is_misdirected(search, match, handshake, guards.verdict == ROUTE_FOUND)
                   : !policy_met(handshake, handshake, query))
        return ROUTE_MISDIRECTED;
    memcpy((void *)match->limits, (const void *)guards.limits, sizeof match->limits);
    match->limit_count = guards.limit_count;
    match->identity =
        guards.certificate_checked ? IDENTITY_ASKED : identity_for(search, match, handshake, other_host);
    if (guards.verdict == ROUTE_FOUND && match->stripped_segments > 0 && match->backend &&
        match->guards_paths)
        guards = check_stripped(search, match, handshake);
    match->refused_by = guards.refused_by;
    if (guards.verdict == ROUTE_NEEDS_CERTIFICATE && other_host &&
        handshake != handshake_policy(search->index, search->listener, query->host))
        return ROUTE_MISDIRECTED;
    return guards.verdict;
}

enum route_verdict routing_match(const struct config *config, const struct config_listener *listener,
                                 const struct route_query *query, struct route_match *match) {
    enum route_verdict verdict = ROUTE_NO_MEMORY;
    routing_match_listener(listener, match);
    if (match->has_rules && !access_admits(&listener->rules.access, &query->client))
        return ROUTE_DENIED;
    if (config->route_count == 0) {
        match->identity = listener->client.auth == CLIENT_AUTH_NONE ? IDENTITY_UNASKED : IDENTITY_ASKED;
        verdict = policy_met(&listener->client, &listener->client, query) ? ROUTE_FOUND : ROUTE_MISDIRECTED;
    } else {
        struct request_path path = { 0 };
        if (!config->index->has_paths || path_read(query->target, &path))
            verdict =
                routing_match_routes(&(struct route_search){ config->index, listener, query, &path }, match);
        path_free(&path);
    }
    return verdict == ROUTE_FOUND && !match->backend && !match->redirect ? ROUTE_NONE : verdict;
}

bool routing_location(const struct route_match *match, struct bytes target, struct buffer *out) {
    struct bytes url = bytes_of_text(match->redirect);
    if (strpbrk(match->redirect, "?#") || !bytes_start_with(target, "/"))
        return buffer_append(out, url);
    bool has_path = url.at[0] == '/' || strchr(strstr(match->redirect, "//") + 2, '/');
    struct buffer stripped = { 0 };
    bool done = true;
    if (has_path || match->stripped_segments > 0) {
        done =
            path_strip(target, has_path ? match->destination_segments : match->stripped_segments, &stripped);
        target = buffer_bytes(&stripped);
    }
    url.len -= url.at[url.len - 1] == '/' && bytes_start_with(target, "/");
    done = done && buffer_append(out, url) &&
           (has_path || bytes_start_with(target, "/") || buffer_append(out, BYTES_LITERAL("/"))) &&
           http_append_target(out, target);
    buffer_free(&stripped);
    return done;
}
