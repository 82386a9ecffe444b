#include "common/config/rule_keys.h"

#include <strings.h>

#include "common/config/validate.h"

_Static_assert(offsetof(struct config_rules, written) <= 8 * sizeof((struct config_rules *)0)->written,
               "`written` needs a bit for each offset");

/* -1 if no network holds the client. One without an address, as on a Unix socket, is only in `all`. */
static int longest_prefix(const struct config_networks *networks, const struct ip_port *client) {
    int longest = -1;
    for (const struct ip_network *network = networks->items;
         network && network < networks->items + networks->count; network++)
        if (network->prefix_bits > longest &&
            (client->version == 0 ? network->prefix_bits == 0 : ip_network_contains(network, client)))
            longest = network->prefix_bits;
    return longest;
}

bool access_restricts(const struct config_access *access) {
    const struct ip_network *allowed = access->allow.items;
    bool allows_all = access->allow.count == 2 && allowed[0].prefix_bits + allowed[1].prefix_bits == 0 &&
                      allowed[0].base.version != allowed[1].base.version;
    return access->deny.count > 0 || (access->allow.count > 0 && !allows_all);
}

bool access_admits(const struct config_access *access, const struct ip_port *client) {
    int denied = longest_prefix(&access->deny, client);
    return access->allow.count == 0 ? denied < 0 : longest_prefix(&access->allow, client) > denied;
}

/* The proxy writes these afresh for each hop (RFC 9110, 7.6.1), or acts on them itself. */
static bool is_proxys_own(struct bytes name) {
    static const char *const names[] = { "connection", "content-length",   "expect", "http2-settings",
                                         "keep-alive", "proxy-connection", "te",     "transfer-encoding",
                                         "upgrade" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (config_field_names_alike(name, bytes_of_text(names[i])))
            return true;
    return false;
}

static bool host_value_valid(struct bytes value) {
    return strspn((const char *)value.at,
                  "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]") == value.len;
}

static bool check_edits(struct parse_state *state, const struct config_fields *fields, const char *key,
                        bool may_set_host) {
    for (size_t i = 0; i < fields->count; i++) {
        const struct config_field *field = &fields->items[i];
        bool is_host = config_field_names_alike(field->name, BYTES_LITERAL("host"));
        if (i == RULE_FIELDS_MAX)
            return validate_refuse(state, field->place, "%s has more than %d fields; remove some", key,
                                   RULE_FIELDS_MAX);
        if (is_proxys_own(field->name) || (is_host && !may_set_host))
            return validate_refuse(state, field->place,
                                   "%s cannot change %.*s, which C-SSL handles itself; remove it", key,
                                   BYTES_PRINT(field->name));
        if (strncmp(key, "remove_", strlen("remove_")) == 0)
            continue;
        if (field->value.len == 0)
            return validate_refuse(state, field->place,
                                   "%s has no value; write %.*s: VALUE, or remove_%s = %.*s", key,
                                   BYTES_PRINT(field->name), key, BYTES_PRINT(field->name));
        if (is_host && !host_value_valid(field->value))
            return validate_refuse(
                state, field->place,
                "Host must be a name with an optional port; to keep the client's, remove this line");
    }
    return true;
}

static bool check_redirect(struct parse_state *state, const struct parsed_section *section,
                           struct config_text redirect) {
    const char *url = redirect.text;
    if (!url)
        return true;
    size_t scheme_len = strncasecmp(url, "https://", 8) == 0  ? 8
                        : strncasecmp(url, "http://", 7) == 0 ? 7
                                                              : 0;
    bool valid = scheme_len > 0 ? strcspn(url + scheme_len, "/?#") > 0 : url[0] == '/' && url[1] != '/';
    if (!valid || strpbrk(url, "\"<>\\{}") || strstr(url, "$request_uri") || strstr(url, "$host"))
        return validate_refuse(state, redirect.place,
                               "redirect cannot be \"%.80s\"; write a plain URL such as https://example.com, "
                               "to which the request's path is added",
                               url);
    return !section->backend.text ||
           validate_refuse(state, redirect.place,
                           "a redirected request reaches no backend; remove redirect or backend");
}

bool rules_check(struct parse_state *state, const struct parsed_section *section, struct config_rules *rules,
                 size_t rules_offset) {
    const struct config_section *table = config_sections[section->kind];
    for (size_t i = 0; i < table->key_count; i++) {
        size_t offset = table->keys[i].offset - rules_offset; /* it wraps for a key that comes before them */
        if (offset < sizeof *rules && section->keys[i].place.file) {
            rules->written[offset / 8] |= (uint8_t)(1U << offset % 8);
            rules->any_written = true;
        }
    }
    return check_redirect(state, section, rules->redirect) &&
           check_edits(state, &rules->request_headers, "request_header", true) &&
           check_edits(state, &rules->response_headers, "response_header", false) &&
           check_edits(state, &rules->removed_request_headers, "remove_request_header", false) &&
           check_edits(state, &rules->removed_response_headers, "remove_response_header", false);
}
