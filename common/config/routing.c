#include "common/config/routing.h"

#include "common/config/parse_state.h"

struct route_index {
    struct name_index listeners;
    struct name_index by_host, by_sni; /* routes with a backend; one with both lists is under its hosts */
    struct name_index policies;        /* routes with a policy, under all their names */
    const struct config_route **nameless;
    size_t nameless_count;
};

static bool index_names(struct name_index *index, struct arena *arena, const struct config_texts *names,
                        const struct config_route *route) {
    for (size_t i = 0; i < names->count; i++)
        if (!name_index_add(index, arena, names->items[i].text, route))
            return false;
    return true;
}

static bool index_route(struct route_index *index, struct arena *arena, const struct config_route *route) {
    if (route->client.auth != CLIENT_AUTH_UNSET &&
        (!index_names(&index->policies, arena, &route->sni, route) ||
         !index_names(&index->policies, arena, &route->host, route)))
        return false;
    if (!route->backend)
        return true;
    if (route->host.count > 0)
        return index_names(&index->by_host, arena, &route->host, route);
    if (route->sni.count > 0)
        return index_names(&index->by_sni, arena, &route->sni, route);
    const struct config_route **slot = ARENA_PUSH(arena, index->nameless, index->nameless_count);
    if (slot)
        *slot = route;
    return slot;
}

bool routing_build_index(struct parse_state *state) {
    struct config *config = state->config;
    struct route_index *index = arena_array(state->arena, 1, sizeof *index);
    bool done = index;
    for (size_t i = 0; done && i < config->listener_count; i++)
        done =
            name_index_add(&index->listeners, state->arena, config->listeners[i].name, &config->listeners[i]);
    for (size_t i = 0; done && i < config->route_count; i++)
        done = index_route(index, state->arena, &config->routes[i]);
    config->index = index;
    return done || error_set(state->error, "out of memory");
}

const struct config_listener *routing_listener(const struct config *config, struct bytes name) {
    return name_index_first(&config->index->listeners, name);
}

bool route_covers_listener(const struct config_route *route, const struct config_listener *listener) {
    if (route->host.count > 0 && listener->mode == MODE_TCP)
        return false;
    for (size_t i = 0; i < route->listeners.count; i++)
        if (route->listeners.items[i].text == listener->name)
            return true;
    return route->listeners.count == 0;
}

static bool names_match(const struct config_texts *patterns, struct bytes name) {
    name = name_without_final_dot(name);
    for (size_t i = 0; i < patterns->count; i++) {
        const char *text = patterns->items[i].text;
        struct bytes pattern = bytes_of(text, strlen(text));
        bool wildcard = text[0] == '*' && name.len >= pattern.len - 1;
        if (wildcard ? name_equal(bytes_after(pattern, 1), bytes_after(name, name.len - (pattern.len - 1)))
                     : name_equal(pattern, name))
            return true;
    }
    return patterns->count == 0;
}

static bool alpn_matches(const struct config_texts *protocols, struct bytes protocol) {
    for (size_t i = 0; i < protocols->count; i++)
        if (bytes_equal(bytes_of_text(protocols->items[i].text), protocol))
            return true;
    return protocols->count == 0;
}

/* Tests what an index has not. Without a query, only the listener counts. */
static bool route_applies(const struct config_route *route, const struct config_listener *listener,
                          const struct route_query *query) {
    if (!route_covers_listener(route, listener))
        return false;
    return !query || (alpn_matches(&route->alpn, query->alpn) &&
                      (route->host.count == 0 || names_match(&route->sni, query->sni)));
}

struct match {
    const struct config_route *route;
    size_t precision; /* a wildcard's length, or SIZE_MAX for an exact name */
};

static struct match best_match(const struct name_index *index, struct bytes name,
                               const struct config_listener *listener, const struct route_query *query) {
    if (index->count == 0)
        return (struct match){ 0 };
    for (bool exact = true; name.len > 0; name = name_parent(name), exact = false)
        for (const struct name_entry *entry = name_index_find(index, name); entry; entry = entry->next)
            if (route_applies(entry->thing, listener, query))
                return (struct match){ entry->thing, exact ? SIZE_MAX : name_without_final_dot(name).len };
    return (struct match){ 0 };
}

const struct config_backend *routing_backend(const struct config *config,
                                             const struct config_listener *listener,
                                             const struct route_query *query) {
    if (config->route_count == 0)
        return listener->backend;
    const struct route_index *index = config->index;
    struct match best = best_match(&index->by_host, query->host, listener, query);
    struct match by_sni = best_match(&index->by_sni, query->sni, listener, query);
    if (by_sni.precision > best.precision ||
        (by_sni.route && by_sni.precision == best.precision && by_sni.route < best.route))
        best = by_sni;
    for (size_t i = 0; i < index->nameless_count && (!best.route || index->nameless[i] < best.route); i++)
        if (route_applies(index->nameless[i], listener, query))
            return index->nameless[i]->backend;
    return best.route ? best.route->backend : listener->backend;
}

const struct config_client_policy *routing_client_policy(const struct config *config,
                                                         const struct config_listener *listener,
                                                         struct bytes name) {
    const struct config_route *route = best_match(&config->index->policies, name, listener, NULL).route;
    return route ? &route->client : &listener->client;
}

static bool policy_met(const struct config_client_policy *wanted, const struct config_client_policy *checked,
                       bool has_certificate) {
    /* Even under one policy: the handshake may have been made under an older config that asked for less. */
    if (wanted->auth == CLIENT_AUTH_REQUIRED && !has_certificate)
        return false;
    if (wanted == checked || wanted->auth == CLIENT_AUTH_NONE)
        return true;
    if (checked->auth == CLIENT_AUTH_NONE || strcmp(wanted->ca.text, checked->ca.text) != 0)
        return false;
    return !wanted->crl.text || config_same_trust(wanted, checked);
}

bool routing_host_allowed(const struct config *config, const struct config_listener *listener,
                          const struct route_query *query, bool has_client_certificate) {
    if (config->index->policies.count == 0)
        return has_client_certificate || listener->client.auth != CLIENT_AUTH_REQUIRED;
    const struct config_client_policy *checked = routing_client_policy(config, listener, query->sni);
    if (name_equal(query->host, query->sni))
        return policy_met(checked, checked, has_client_certificate);
    struct bytes name = query->host.len > 0 ? query->host : query->sni;
    if (!policy_met(routing_client_policy(config, listener, name), checked, has_client_certificate))
        return false;
    if (policy_met(&listener->client, checked, has_client_certificate))
        return true;
    /* Mixing two open names must not lead past both their routes to a backend that the listener guards. */
    return routing_backend(config, listener, query) ==
           routing_backend(config, listener, &(struct route_query){ name, name, query->alpn });
}
