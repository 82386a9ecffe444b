/* Resolves the names in a parse state, and refuses settings that contradict each other or would do nothing.
 */
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "common/config/parse_state.h"
#include "common/config/spelling.h"

enum { ALPN_NAME_MAX = 255, ALPN_COUNT_MAX = 32 }; /* the first is from RFC 7301, 3.1 */

PRINTF_LIKE(3, 4)
static bool refuse(const struct parse_state *state, struct config_place place, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(state->error->text, sizeof state->error->text, format, arguments);
    va_end(arguments);
    return config_error_at(place, state->error);
}

static struct config_place place_of(const struct parsed_section *section, const char *key) {
    return section->keys[keys_find(section->kind, key) - config_sections[section->kind].keys].place;
}

static bool written(const struct parsed_section *section, const char *key) {
    return place_of(section, key).file;
}

static const struct parsed_section *resolve(const struct parse_state *state, enum section_kind kind,
                                            struct config_text name) {
    const struct parsed_section *section = name_index_first(&state->names[kind], bytes_of_text(name.text));
    if (section)
        return section;
    struct spelling spelling = { .typed = name.text };
    for (size_t i = 0; i < state->section_counts[kind]; i++)
        spelling_consider(&spelling, state->sections[kind][i]->name);
    const char *kind_name = config_sections[kind].name;
    if (spelling.nearest)
        refuse(state, name.place, "unknown %s \"%s\"; did you mean \"%s\"?", kind_name, name.text,
               spelling.nearest);
    else if (kind == SECTION_BACKEND && strchr(name.text, ':'))
        refuse(state, name.place,
               "backend takes a name; write backend = app, and under [backend app] write server = %s",
               name.text);
    else
        refuse(state, name.place, "unknown %s \"%s\"; add a [%s %s] section", kind_name, name.text, kind_name,
               name.text);
    return NULL;
}

static bool resolve_backend(const struct parse_state *state, const struct parsed_section *section,
                            const struct config_backend **backend) {
    if (!section->backend.text)
        return true;
    const struct parsed_section *found = resolve(state, SECTION_BACKEND, section->backend);
    *backend = found ? &state->config->backends[found->number] : NULL;
    return found;
}

/* Refuses an address that is already in `seen`. */
static bool claim_addresses(struct parse_state *state, struct name_index *seen,
                            const struct config_endpoints *list) {
    for (size_t i = 0; i < list->count; i++) {
        const struct config_endpoint *item = &list->items[i];
        char *text = arena_text(&state->scratch, bytes_of_text(endpoint_format(&item->endpoint).text));
        const struct config_endpoint *twin = name_index_first(seen, bytes_of_text(text));
        bool is_path = item->endpoint.address.any.sa_family == AF_UNIX; /* whose letter case counts */
        if (twin && (!is_path || address_equal(&twin->endpoint.address, &item->endpoint.address)))
            return refuse(state, item->place,
                          "%s is already listed at %s:%u; remove or change one of the two", text,
                          twin->place.file, twin->place.line);
        if (!text || !name_index_add(seen, &state->scratch, text, item))
            return error_set(state->error, "out of memory");
    }
    return true;
}

static bool check_cluster(struct parse_state *state, struct name_index *addresses) {
    const struct config_cluster *cluster = &state->config->cluster;
    for (size_t i = 0; i < cluster->nameserver.count; i++) {
        const struct address *address = &cluster->nameserver.items[i].endpoint.address;
        if (i > 0 || address->len == 0 || address->any.sa_family == AF_UNIX)
            return refuse(state, cluster->nameserver.items[i].place,
                          "nameserver takes one IP address, as in 10.0.0.2:53");
    }
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++)
        if (!claim_addresses(state, addresses, &cluster->members[role]))
            return false;
    return true;
}

static bool check_backend(struct parse_state *state, const struct parsed_section *section) {
    const struct config_backend *backend = &state->config->backends[section->number];
    if (backend->servers.count == 0)
        return refuse(state, section->place, "[backend %s] has no server; add server = HOST:PORT",
                      section->name);
    if (backend->check_path.text[0] != '/')
        return refuse(state, backend->check_path.place, "check_path must start with /, as in /healthz");
    static const char *const tls_keys[] = { "tls_ca", "tls_name" }, *const check_keys[] = { "check_path",
                                                                                            "check_host" };
    for (size_t i = 0; i < 2; i++) {
        if (written(section, tls_keys[i]) && !written(section, "tls"))
            return refuse(state, place_of(section, tls_keys[i]), "%s does nothing by itself; add tls = yes",
                          tls_keys[i]);
        if (written(section, check_keys[i]) && !written(section, "check"))
            return refuse(state, place_of(section, check_keys[i]),
                          "%s does nothing by itself; add check = http", check_keys[i]);
    }
    return claim_addresses(state, &(struct name_index){ 0 }, &backend->servers);
}

static bool check_policy(const struct parse_state *state, const struct parsed_section *section,
                         const struct config_client_policy *policy) {
    const struct config_text *file = policy->ca.text ? &policy->ca : &policy->crl;
    if (file->text && !written(section, "client_auth"))
        return refuse(state, file->place,
                      "no client is asked for a certificate; add client_auth = required, or optional");
    if (policy->auth > CLIENT_AUTH_NONE && !policy->ca.text)
        return refuse(state, place_of(section, "client_auth"),
                      "client certificates need a CA to verify them; add client_ca = FILE");
    return true;
}

static bool check_versions(const struct parse_state *state, const struct parsed_section *section,
                           const struct config_listener *listener) {
    if (listener->min_version > listener->max_version)
        return refuse(state, place_of(section, "min_version"), "min_version is above max_version; swap them");
    bool has_suite[2] = { false, false }, has_classic_group = false;
    for (size_t i = 0; i < listener->suites.count; i++)
        has_suite[config_suite_is_tls13(listener->suites.items[i].text)] = true;
    for (size_t i = 0; i < listener->groups.count; i++)
        has_classic_group = has_classic_group || !config_group_is_hybrid(listener->groups.items[i].text);
    if (listener->min_version == 0x0303 && !has_suite[0])
        return refuse(state, place_of(section, "suites"),
                      "suites has none for TLS 1.2; add one such as "
                      "ECDHE-ECDSA-AES128-GCM-SHA256, or set min_version = 1.3");
    if (listener->max_version == 0x0304 && !has_suite[1])
        return refuse(state, place_of(section, "suites"),
                      "suites has none for TLS 1.3; add one such as "
                      "TLS_AES_128_GCM_SHA256, or set max_version = 1.2");
    if (listener->min_version == 0x0303 && !has_classic_group)
        return refuse(state, place_of(section, "groups"),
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
            return refuse(state, item->place,
                          "http mode cannot speak \"%.80s\"; choose from h2, http/1.1 and "
                          "http/1.0, or set mode = tcp",
                          item->text);
        if (i >= ALPN_COUNT_MAX || strlen(item->text) > ALPN_NAME_MAX)
            return refuse(state, item->place, "alpn is too long; list at most %d names of up to %d bytes",
                          ALPN_COUNT_MAX, ALPN_NAME_MAX);
        item->text = known ? known : item->text;
    }
    if (alpn->count == 0 && listener->mode == MODE_HTTP)
        *alpn = (struct config_texts){ http_default, ARRAY_LEN(http_default) };
    return true;
}

static bool check_pairing(const struct parse_state *state, const struct config_listener *listener,
                          const struct config_backend *backend, const struct parsed_section *user) {
    if (!backend || backend->send_proxy == SEND_PROXY_NO || listener->mode == MODE_TCP)
        return true;
    return refuse(
        state, user->backend.place,
        "[backend %s] has send_proxy, but [listener %s] is in http mode, where clients share backend "
        "connections; %s, or remove send_proxy and read X-Forwarded-For",
        backend->name, listener->name,
        user->kind == SECTION_ROUTE ? "name only tcp listeners in this route's listener" : "set mode = tcp");
}

static bool check_listener(struct parse_state *state, const struct parsed_section *section,
                           struct name_index *addresses) {
    struct config_listener *listener = &state->config->listeners[section->number];
    if (listener->addresses.count == 0)
        return refuse(state, section->place, "[listener %s] has no address; add one, as in address = :443",
                      section->name);
    if (listener->strict_sni && listener->default_name.text)
        return refuse(state, listener->default_name.place,
                      "strict_sni leaves no use for default_name; remove one of the two");
    return claim_addresses(state, addresses, &listener->addresses) &&
           resolve_backend(state, section, &listener->backend) &&
           check_pairing(state, listener, listener->backend, section) &&
           check_policy(state, section, &listener->client) && check_versions(state, section, listener) &&
           choose_alpn(state, listener);
}

static bool resolve_listeners(const struct parse_state *state, struct config_route *route) {
    for (size_t i = 0; i < route->listeners.count; i++) {
        struct config_text *name = &route->listeners.items[i];
        const struct parsed_section *found = resolve(state, SECTION_LISTENER, *name);
        if (!found)
            return false;
        name->text = found->name; /* the very pointer, which routing compares */
        if (route->host.count > 0 && state->config->listeners[found->number].mode == MODE_TCP)
            return refuse(state, route->host.items[0].place,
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
        return refuse(state, place_of(section, "client_auth"),
                      "client_auth in a route goes by name alone; give the route sni or host and no alpn, or "
                      "move client_auth to the listener");
    return check_policy(state, section, &route->client);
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

static bool check_route(const struct parse_state *state, const struct parsed_section *section) {
    const struct config *config = state->config;
    struct config_route *route = &config->routes[section->number];
    if (!resolve_listeners(state, route) || !resolve_backend(state, section, &route->backend) ||
        !check_route_policy(state, section, route))
        return false;
    if (!route->backend && route->client.auth == CLIENT_AUTH_UNSET)
        return refuse(state, section->place, "[route %s] does nothing; add backend or client_auth",
                      section->name);
    for (size_t i = 0; i < route->alpn.count; i++)
        if (!offered(config, route, &route->alpn.items[i]))
            return refuse(state, route->alpn.items[i].place,
                          "no listener of this route offers \"%.80s\"; add it to "
                          "the listener's alpn",
                          route->alpn.items[i].text);
    bool covers_any = false;
    for (size_t i = 0; i < config->listener_count; i++) {
        if (!route_covers_listener(route, &config->listeners[i]))
            continue;
        covers_any = true;
        if (!check_pairing(state, &config->listeners[i], route->backend, section))
            return false;
    }
    if (!covers_any && route->host.count > 0)
        return refuse(state, route->host.items[0].place,
                      "only a listener in http mode reads Host; match by sni instead");
    return true;
}

static bool check_served(const struct parse_state *state, const struct config_listener *listener) {
    const struct config *config = state->config;
    bool served = listener->backend;
    for (size_t i = 0; !served && i < config->route_count; i++)
        served = config->routes[i].backend && route_covers_listener(&config->routes[i], listener);
    return served ||
           refuse(state, listener->place, "[listener %s] has no backend; add backend = NAME", listener->name);
}

bool parse_validate(struct parse_state *state) {
    const struct config *config = state->config;
    struct name_index addresses = { 0 };
    bool good = check_cluster(state, &addresses);
    for (size_t i = 0; good && i < config->backend_count; i++)
        good = check_backend(state, state->sections[SECTION_BACKEND][i]);
    for (size_t i = 0; good && i < config->listener_count; i++)
        good = check_listener(state, state->sections[SECTION_LISTENER][i], &addresses);
    for (size_t i = 0; good && i < config->route_count; i++)
        good = check_route(state, state->sections[SECTION_ROUTE][i]);
    for (size_t i = 0; good && i < config->listener_count; i++)
        good = check_served(state, &config->listeners[i]);
    return good;
}
