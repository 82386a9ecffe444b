#include "common/config/validate.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/config/spelling.h"

bool validate_refuse(const struct parse_state *state, struct config_place place, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(state->error->text, sizeof state->error->text, format, arguments);
    va_end(arguments);
    return config_error_at(place, state->error);
}

void validate_warn(struct parse_state *state, struct config_place place, const char *format, ...) {
    struct config_texts *warnings = &state->config->warnings;
    char text[sizeof state->error->text];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *copy = arena_text(state->arena, bytes_of_text(text));
    struct config_text *slot = copy ? ARENA_PUSH(state->arena, warnings->items, warnings->count) : NULL;
    if (slot)
        *slot = (struct config_text){ copy, place };
    state->out_of_memory = state->out_of_memory || !slot;
}

struct config_place key_place(const struct parsed_section *section, const char *key) {
    return section->keys[keys_find(section->kind, key) - config_sections[section->kind]->keys].place;
}

bool key_written(const struct parsed_section *section, const char *key) {
    return key_place(section, key).file;
}

const struct parsed_section *validate_resolve(const struct parse_state *state, enum section_kind kind,
                                              struct config_text name) {
    const struct parsed_section *section = name_index_first(&state->names[kind], bytes_of_text(name.text));
    if (section)
        return section;
    struct spelling spelling = { .typed = name.text };
    for (size_t i = 0; i < state->section_counts[kind]; i++)
        spelling_consider(&spelling, state->sections[kind][i]->name);
    const char *kind_name = config_sections[kind]->name;
    if (spelling.nearest)
        validate_refuse(state, name.place, "unknown %s \"%s\"; did you mean \"%s\"?", kind_name, name.text,
                        spelling.nearest);
    else if (kind == SECTION_BACKEND && strchr(name.text, ':'))
        validate_refuse(
            state, name.place,
            "backend takes a name; write backend = app, and under [backend app] write server = %s",
            name.text);
    else
        validate_refuse(state, name.place, "unknown %s \"%s\"; add a [%s %s] section", kind_name, name.text,
                        kind_name, name.text);
    return NULL;
}

bool validate_resolve_backend(const struct parse_state *state, const struct parsed_section *section,
                              const struct config_backend **backend) {
    if (!section->backend.text)
        return true;
    const struct parsed_section *found = validate_resolve(state, SECTION_BACKEND, section->backend);
    *backend = found ? &state->config->backends[found->number] : NULL;
    return found;
}

bool validate_unique_addresses(struct parse_state *state, struct name_index *seen,
                               const struct config_endpoints *list) {
    for (size_t i = 0; i < list->count; i++) {
        const struct config_endpoint *item = &list->items[i];
        char *text = arena_text(&state->scratch, bytes_of_text(endpoint_format(&item->endpoint).text));
        const struct config_endpoint *twin = name_index_first(seen, bytes_of_text(text));
        bool is_path = item->endpoint.address.any.sa_family == AF_UNIX; /* whose letter case counts */
        if (twin && (!is_path || address_equal(&twin->endpoint.address, &item->endpoint.address)))
            return validate_refuse(state, item->place,
                                   "%s is already listed at %s:%u; remove or change one of the two", text,
                                   twin->place.file, twin->place.line);
        if (!text || !name_index_add(seen, &state->scratch, text, item))
            return error_set(state->error, "out of memory");
    }
    return true;
}

bool validate_client_policy(const struct parse_state *state, const struct parsed_section *section,
                            const struct config_client_policy *policy) {
    const struct config_text *file = policy->ca.text ? &policy->ca : &policy->crl;
    if (file->text && !key_written(section, "client_auth"))
        return validate_refuse(
            state, file->place,
            "no client is asked for a certificate; add client_auth = required, or optional");
    if (policy->auth > CLIENT_AUTH_NONE && !policy->ca.text)
        return validate_refuse(state, key_place(section, "client_auth"),
                               "client certificates need a CA to verify them; add client_ca = FILE");
    return true;
}

bool validate_send_proxy(const struct parse_state *state, const struct config_listener *listener,
                         const struct config_backend *backend, const struct parsed_section *user) {
    if (!backend || backend->send_proxy == SEND_PROXY_NO || listener->mode == MODE_TCP)
        return true;
    return validate_refuse(
        state, user->backend.place,
        "[backend %s] has send_proxy, but [listener %s] is in http mode, where clients share backend "
        "connections; %s, or remove send_proxy and read X-Forwarded-For",
        backend->name, listener->name,
        user->kind == SECTION_ROUTE ? "name only tcp listeners in this route's listener" : "set mode = tcp");
}

static bool check_served(const struct parse_state *state, const struct config_listener *listener) {
    const struct config *config = state->config;
    bool served = listener->backend || listener->rules.redirect.text;
    for (size_t i = 0; !served && i < config->route_count; i++)
        served =
            route_has_destination(&config->routes[i]) && route_covers_listener(&config->routes[i], listener);
    return served || validate_refuse(state, listener->place,
                                     "[listener %s] has no backend; add backend = NAME", listener->name);
}

bool parse_validate(struct parse_state *state) {
    /* A section's checks may rely on those of the kinds before it. */
    static const enum section_kind order[] = { SECTION_CLUSTER, SECTION_BACKEND, SECTION_LISTENER,
                                               SECTION_ROUTE, SECTION_ACME };
    for (const enum section_kind *kind = order; kind < order + ARRAY_LEN(order); kind++)
        for (size_t i = 0; i < state->section_counts[*kind]; i++)
            if (!config_sections[*kind]->check(state, state->sections[*kind][i]))
                return false;
    for (size_t i = 0; i < state->config->listener_count; i++)
        if (!check_served(state, &state->config->listeners[i]))
            return false;
    return true;
}
