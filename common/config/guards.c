#include "common/config/guards.h"

enum guard_kind { GUARD_ACCESS = 1, GUARD_CERTIFICATE = 2, GUARD_RATE = 4, GUARD_ALL = 7 };

struct exception_search {
    const struct route_search *search;
    const struct config_backend *backend; /* that the request would reach, or NULL */
    const struct route_candidate *guard;
    unsigned lifted; /* enum guard_kind */
};

static unsigned kinds_replaced_by(const struct config_route *route) {
    return (route->rules.access.allow.count > 0 ? GUARD_ACCESS : 0U) |
           (route->needs_certificate || route->waives_certificate ? GUARD_CERTIFICATE : 0U) |
           (RULE_WRITTEN(&route->rules, max_request_rate) ? GUARD_RATE : 0U);
}

/* A guard by sni is about the handshake's name, and a client may send any Host under that. */
static bool matches_another_name(const struct config_route *route, const struct config_route *guard,
                                 const struct route_query *query) {
    return guard->sni.count > 0 && guard->host.count == 0 && route->sni.count == 0 &&
           !name_equal(query->host, query->sni);
}

/* A more specific route is an exception to a guard if it has its own setting of that kind, or leads a longer
 * path to a destination of its own. It must depend on nothing that a client can add to a request at will, so
 * that destination counts only if no Host, header or strip_path takes the request to another backend. */
static void find_exception(void *context, const struct route_candidate *other) {
    struct exception_search *search = context;
    const struct route_candidate *guard = search->guard;
    const struct config_route *route = other->route;
    if (route == guard->route || route->headers.count + route->alpn.count > 0 ||
        matches_another_name(route, guard->route, search->search->query) ||
        other->precision < guard->precision || other->depth < guard->depth ||
        (other->depth > 1 && other->depth - 1 > search->search->path->plain_segments))
        return;
    if (guard->depth > 0 && other->depth > guard->depth && route_has_destination(route) &&
        (!search->backend || search->backend == route->backend))
        search->lifted = GUARD_ALL;
    else if (other->precision > guard->precision || other->depth > guard->depth)
        search->lifted |= kinds_replaced_by(route);
}

struct guard_search {
    const struct route_search *search;
    const struct config_client_policy *handshake;
    const struct guard_scope *scope;
    struct guard_result result;
};

static void add_limit(struct guard_result *result, const struct config_route *route) {
    for (size_t i = 0; i < result->limit_count; i++)
        if (result->limits[i] == route)
            return;
    if (result->limit_count < ROUTE_LIMITS_MAX)
        result->limits[result->limit_count++] = route;
}

static enum route_verdict judge(struct guard_search *guards, const struct route_candidate *guard,
                                unsigned kinds) {
    const struct route_query *query = guards->search->query;
    const struct config_route *route = guard->route;
    /* Nobody can say which path's rate such a request should count against. */
    if ((kinds & GUARD_RATE) && guard->depth > 1 && guards->search->path->unpredictable)
        return ROUTE_AMBIGUOUS;
    if (!guard->exact)
        return kinds & (GUARD_ACCESS | GUARD_CERTIFICATE) ? ROUTE_AMBIGUOUS : ROUTE_FOUND;
    if ((kinds & GUARD_ACCESS) && !access_admits(&route->rules.access, &query->client))
        return ROUTE_DENIED;
    if (!(kinds & GUARD_CERTIFICATE))
        return ROUTE_FOUND;
    guards->result.certificate_checked = true;
    return query->has_certificate && routing_policy_covers(guards->handshake, &route->client)
               ? ROUTE_FOUND
               : ROUTE_NEEDS_CERTIFICATE;
}

static bool in_scope(const struct guard_scope *scope, const struct route_candidate *guard) {
    if (!scope->is_stripped)
        return true;
    return guard->depth > 1 && (route_has_destination(guard->route) ? guard->route->backend == scope->backend
                                                                    : scope->is_default);
}

static void check_guard(void *context, const struct route_candidate *guard) {
    struct guard_search *guards = context;
    const struct config_route *route = guard->route;
    unsigned kinds =
        (access_restricts(&route->rules.access) ? GUARD_ACCESS : 0U) |
        (route->needs_certificate ? GUARD_CERTIFICATE : 0U) |
        (RULE_WRITTEN(&route->rules, max_request_rate) && (guard->exact || route->rules.max_request_rate > 0)
             ? GUARD_RATE
             : 0U);
    if (kinds == 0 || !in_scope(guards->scope, guard) || guards->result.verdict == ROUTE_AMBIGUOUS)
        return;
    struct exception_search exceptions = { guards->search, guards->scope->backend, guard, 0 };
    route_index_visit(guards->search, ROUTES_EXACT, find_exception, &exceptions);
    kinds &= ~exceptions.lifted;
    if (kinds & GUARD_RATE)
        add_limit(&guards->result, route);
    enum route_verdict verdict = judge(guards, guard, kinds);
    if (verdict == ROUTE_AMBIGUOUS || (verdict != ROUTE_FOUND && guards->result.verdict == ROUTE_FOUND)) {
        guards->result.verdict = verdict;
        guards->result.refused_by = route;
    }
}

struct guard_result guards_check(const struct route_search *search,
                                 const struct config_client_policy *handshake,
                                 const struct guard_scope *scope) {
    struct guard_search guards = { search, handshake, scope, { .verdict = ROUTE_FOUND } };
    if (search->index->has_guards)
        route_index_visit(search, ROUTES_ANY_READING, check_guard, &guards);
    return guards.result;
}
