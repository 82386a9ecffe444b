/* Warns of keys that have no effect where they stand. */
#include <ctype.h>

#include "common/config/validate.h"

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define HTTP_RULES                                                                                        \
    "strip_path", "request_header", "response_header", "remove_request_header", "remove_response_header", \
        "hsts", "max_body_size", "buffer_request", "max_request_rate", "request_id", "via", "date"

/* `why` completes "KEY has no effect ". */
static void warn_if(bool idle, struct parse_state *state, const struct parsed_section *section,
                    const char *const *keys, const char *why) {
    for (; idle && *keys; keys++)
        if (key_written(section, *keys))
            validate_warn(state, key_place(section, *keys), "%s has no effect %s", *keys, why);
}

static void lint_cluster(struct parse_state *state) {
    warn_if(!state->config->cluster.access_log.text, state, state->sections[SECTION_CLUSTER][0],
            KEYS("access_log_format"), "without an access log; set access_log, or remove it");
}

static void lint_nginx_variables(struct parse_state *state, const struct config_fields *fields) {
    for (size_t i = 0; i < fields->count; i++) {
        const char *value = (const char *)fields->items[i].value.at;
        if (value[0] == '$' && islower((unsigned char)value[1]))
            validate_warn(state, fields->items[i].place,
                          "%.40s is sent as it stands, since there are no variables of the request; backends "
                          "get Host, X-Forwarded-For and X-Forwarded-Proto without any key",
                          value);
    }
}

static void lint_rules(struct parse_state *state, const struct parsed_section *section,
                       const struct config_rules *rules) {
    warn_if(rules->max_request_rate == 0, state, section, KEYS("max_request_burst"),
            "without max_request_rate beside it; add that, or remove it");
    lint_nginx_variables(state, &rules->request_headers);
    lint_nginx_variables(state, &rules->response_headers);
}

static bool offers_h2(const struct config_listener *listener) {
    for (size_t i = 0; i < listener->alpn.count; i++)
        if (strcmp(listener->alpn.items[i].text, "h2") == 0)
            return true;
    return false;
}

static void lint_listener(struct parse_state *state, const struct parsed_section *section) {
    const struct config_listener *listener = &state->config->listeners[section->number];
    bool tcp = listener->mode == MODE_TCP;
    warn_if(tcp, state, section, KEYS("idle_timeout"), "in tcp mode; set stream_timeout instead");
    warn_if(tcp, state, section, KEYS("trust_forwarded"), "in tcp mode; use accept_proxy instead");
    warn_if(tcp, state, section,
            KEYS("header_timeout", "max_header_size", "max_streams", "redirect_status", HTTP_RULES),
            "in tcp mode; remove it");
    warn_if(!tcp, state, section, KEYS("require_close_notify"), "in http mode; remove it");
    warn_if(!tcp && !offers_h2(listener), state, section, KEYS("max_streams"),
            "without h2 in alpn; remove it");
    warn_if(listener->client.auth == CLIENT_AUTH_NONE && state->config->route_count == 0, state, section,
            KEYS("client_ca", "client_crl"),
            "with client_auth = none; write required or optional, or remove it");
    warn_if(listener->redirect_from.count == 0, state, section, KEYS("redirect_port"),
            "without redirect_from; add that, or remove it");
    lint_rules(state, section, &listener->rules);
}

static unsigned modes_of_route(const struct config *config, const struct config_route *route) {
    unsigned modes = 0;
    for (size_t i = 0; i < config->listener_count; i++)
        if (route_covers_listener(route, &config->listeners[i]))
            modes |= 1U << config->listeners[i].mode;
    return modes;
}

static void lint_route(struct parse_state *state, const struct parsed_section *section, unsigned modes) {
    const struct config_route *route = &state->config->routes[section->number];
    bool tcp = modes == 1U << MODE_TCP;
    warn_if(tcp, state, section, KEYS(HTTP_RULES), "in tcp mode; remove it");
    warn_if(!tcp && route->rules.strip_path && route->paths.count == 0, state, section, KEYS("strip_path"),
            "without a path; add one, or remove it");
    warn_if(route->backend, state, section, KEYS("redirect_status"), "without redirect; remove it");
    warn_if(route->rules.redirect.text, state, section,
            KEYS("request_header", "remove_request_header", "buffer_request", "via"),
            "on a request that is redirected; remove it");
    warn_if(route->client.auth <= CLIENT_AUTH_NONE, state, section, KEYS("client_ca", "client_crl"),
            "with client_auth = none; remove it");
    lint_rules(state, section, &route->rules);
}

static void lint_backend(struct parse_state *state, const struct parsed_section *section, unsigned modes) {
    const struct config_backend *backend = &state->config->backends[section->number];
    if (modes == 0 && state->config->listener_count > 0)
        validate_warn(state, section->place,
                      "[backend %s] gets no traffic; name it in a listener or route, or remove it",
                      backend->name);
    warn_if(modes == 1U << MODE_TCP, state, section,
            KEYS("response_timeout", "max_idle", "pool_timeout", "error_page", "continue_downloads"),
            "in tcp mode; remove it");
    warn_if(backend->check == CHECK_NONE, state, section,
            KEYS("check_interval", "check_timeout", "check_rise", "check_fall"),
            "without a check; add check = tcp or http, or remove it");
    warn_if(backend->check == CHECK_NONE || backend->check == CHECK_TCP, state, section, KEYS("check_host"),
            "without an HTTP check; write check = http, or remove it");
    warn_if(backend->check != CHECK_HTTP, state, section, KEYS("check_path", "check_status"),
            "without an HTTP check; write check = http, or remove it");
    warn_if(backend->check != CHECK_GRPC, state, section, KEYS("check_service"),
            "without check = grpc; write that, or remove it");
    warn_if(backend->max_connections == 0, state, section, KEYS("max_queue", "queue_timeout"),
            "with max_connections = 0; remove it");
    warn_if(modes == 1U << MODE_TCP && backend->balance == SERVERS_COOKIE, state, section, KEYS("balance"),
            "as cookie in tcp mode, where servers take turns; write balance = source");
    warn_if(!backend->tls, state, section,
            KEYS("tls_ca", "tls_name", "tls_certificate", "tls_key", "require_close_notify"),
            "with tls = no; write tls = yes, or remove it");
    warn_if(backend->eject_after == 0, state, section, KEYS("eject_for"), "with eject_after = 0; remove it");
}

void lint_keys(struct parse_state *state) {
    const struct config *config = state->config;
    unsigned *backend_modes = arena_array(&state->scratch, config->backend_count, sizeof *backend_modes);
    if (!backend_modes) {
        state->out_of_memory = true;
        return;
    }
    lint_cluster(state);
    for (size_t i = 0; i < config->listener_count; i++) {
        lint_listener(state, state->sections[SECTION_LISTENER][i]);
        if (config->listeners[i].backend)
            backend_modes[config->listeners[i].backend - config->backends] |= 1U << config->listeners[i].mode;
    }
    for (size_t i = 0; i < config->route_count; i++) {
        unsigned modes = modes_of_route(config, &config->routes[i]);
        lint_route(state, state->sections[SECTION_ROUTE][i], modes);
        if (config->routes[i].backend)
            backend_modes[config->routes[i].backend - config->backends] |= modes;
    }
    for (size_t i = 0; i < config->backend_count; i++)
        lint_backend(state, state->sections[SECTION_BACKEND][i], backend_modes[i]);
}
