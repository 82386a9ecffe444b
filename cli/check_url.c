#include "cli/check_url.h"

#include <stdlib.h>
#include <strings.h>

#include "common/config/route_index.h"
#include "common/config/text_file.h"

struct url {
    bool secure;
    struct bytes host;
    unsigned long port;
    struct buffer target;
};

static bool parse_url(const char *text, struct url *url, struct error *error) {
    url->secure = strncasecmp(text, "http://", strlen("http://")) != 0;
    const char *host = !url->secure                                             ? text + strlen("http://")
                       : strncasecmp(text, "https://", strlen("https://")) == 0 ? text + strlen("https://")
                                                                                : text;
    size_t len = host[0] == '[' && strchr(host, ']') ? strcspn(host, "]") + 1 : strcspn(host, ":/?#@ ");
    char *rest = (char *)host + len;
    url->host = bytes_of(host, len);
    url->port = *rest == ':' ? strtoul(rest + 1, &rest, 10) : url->secure ? 443 : 80;
    if (len == 0 || url->port == 0 || url->port > UINT16_MAX || (*rest && !strchr("/?#", *rest)))
        return error_set(error, "--url cannot be \"%.80s\"; write one such as https://shop.example.com/api",
                         text);
    return buffer_printf(&url->target, "%s%.*s", *rest == '/' ? "" : "/", (int)strcspn(rest, "#"), rest) ||
           error_set(error, "out of memory");
}

static bool has_field(const void *context, const struct config_field *wanted) {
    const struct arguments *arguments = context;
    for (size_t i = 0; i < arguments->repeat_count; i++) {
        const char *text = arguments->repeats[i].text;
        size_t colon = strcspn(text, ":");
        struct bytes value = text_trim(bytes_after(bytes_of_text(text), colon + 1));
        if (name_equal(text_trim(bytes_of(text, colon)), wanted->name) &&
            (wanted->value.len == 0 || bytes_equal(value, wanted->value)))
            return true;
    }
    return false;
}

static void print_route(const char *label, const struct config_route *route) {
    printf("  %s %s (%s:%u)", label, route->name, route->place.file, route->place.line);
}

static void print_conditions(const struct route_candidate *candidate, const struct route_search *search) {
    const struct config_route *route = candidate->route;
    const char *separator = ": matches ";
    if (candidate->precision > 0) {
        struct bytes name =
            name_without_final_dot(route->host.count > 0 ? search->query->host : search->query->sni);
        bool exact = candidate->precision == SIZE_MAX;
        printf("%s%s %s%.*s", separator, route->host.count > 0 ? "host" : "sni", exact ? "" : "*",
               BYTES_PRINT(bytes_after(name, exact ? 0 : name.len - candidate->precision)));
        separator = ", ";
    }
    if (candidate->depth > 0) {
        printf("%spath %.*s", separator,
               BYTES_PRINT(candidate->depth > 1 ? candidate->path : BYTES_LITERAL("/")));
        separator = ", ";
    }
    for (size_t i = 0; i < route->headers.count; i++) {
        if (has_field(search->query->fields, &route->headers.items[i])) {
            printf("%sheader %.*s", separator, BYTES_PRINT(route->headers.items[i].name));
            separator = ", ";
        }
    }
    if (route->alpn.count > 0)
        printf("%salpn %.*s", separator, BYTES_PRINT(search->query->alpn));
    else if (separator[0] == ':')
        printf(": matches everything");
}

struct explanation {
    const struct route_search *search;
    const struct route_match *match;
    struct route_candidate chosen;
};

static void find_chosen(void *context, const struct route_candidate *candidate) {
    struct explanation *explanation = context;
    if (candidate->route == explanation->match->route &&
        (!explanation->chosen.route || route_outranks(candidate, &explanation->chosen)))
        explanation->chosen = *candidate;
}

static const char *why_outranked(const struct route_candidate *loser, const struct route_candidate *chosen) {
    if (loser->precision != chosen->precision)
        return loser->precision < chosen->precision ? "a more exact name wins"
                                                    : "an earlier route without names wins";
    if (loser->depth != chosen->depth)
        return "a longer path wins";
    return loser->route->header_names != chosen->route->header_names ? "more headers win"
                                                                     : "the earlier in the file wins";
}

static void print_other(void *context, const struct route_candidate *candidate) {
    const struct explanation *explanation = context;
    if (candidate->route == explanation->chosen.route)
        return;
    print_route("also route", candidate->route);
    print_conditions(candidate, explanation->search);
    if (candidate->route == explanation->match->destination)
        printf(", and is the best with a backend or redirect\n");
    else
        printf(", but %s\n", why_outranked(candidate, &explanation->chosen));
}

static void print_routes(const struct route_search *search, const struct route_match *match) {
    struct explanation explanation = { .search = search, .match = match };
    route_index_visit(search, ROUTES_EXACT, find_chosen, &explanation);
    if (!explanation.chosen.route) {
        printf("  no route matches, so the listener's keys apply\n");
        return;
    }
    print_route("route", match->route);
    print_conditions(&explanation.chosen, search);
    putchar('\n');
    route_index_visit(search, ROUTES_EXACT, print_other, &explanation);
}

static void print_destination(const struct route_match *match, struct bytes target) {
    struct buffer text = { 0 };
    if (match->redirect && routing_location(match, target, &text))
        printf("  redirect %u to %.*s\n", ROUTING_RULE(match, redirect_status),
               BYTES_PRINT(buffer_bytes(&text)));
    else if (match->backend && match->stripped_segments > 0 &&
             path_strip(target, match->stripped_segments, &text))
        printf("  backend %s, as %s%.*s\n", match->backend->name,
               bytes_start_with(buffer_bytes(&text), "/") ? "" : "/", BYTES_PRINT(buffer_bytes(&text)));
    else if (match->backend)
        printf("  backend %s\n", match->backend->name);
    else
        printf("  no backend, so it is refused%s\n", match->listener->mode == MODE_HTTP ? " with 503" : "");
    buffer_free(&text);
}

static void print_refusal(enum route_verdict verdict, const struct route_match *match,
                          const struct ip_port *client) {
    const char *refusal = match->listener->mode == MODE_HTTP && match->refused_by ? "403" : "a close";
    if (verdict == ROUTE_AMBIGUOUS)
        printf("  but 400: some backends would read the path as one that is guarded");
    else if (verdict == ROUTE_DENIED && client->version == 0)
        printf("  but %s unless the client's address (give it with --from) is admitted", refusal);
    else if (verdict == ROUTE_DENIED)
        printf("  but %s: %s is not admitted", refusal, ip_format(client).text);
    else if (verdict == ROUTE_NEEDS_CERTIFICATE || verdict == ROUTE_MISDIRECTED)
        printf("  but only with a client certificate, which is required");
    else
        return;
    if (match->refused_by)
        printf(" by route %s (%s:%u)\n", match->refused_by->name, match->refused_by->place.file,
               match->refused_by->place.line);
    else
        printf("%s\n", verdict == ROUTE_DENIED ? " by the listener" : "");
}

static bool explain(const struct config *config, const struct config_listener *listener,
                    struct route_query query) {
    bool http = listener->mode == MODE_HTTP;
    if (listener->alpn.count > 0)
        query.alpn = bytes_of_text(listener->alpn.items[0].text);
    if (!http) {
        query.host = query.target = (struct bytes){ 0 };
        query.has_field = NULL;
    }
    struct request_path path;
    struct route_match match;
    bool done = path_read(query.target, &path);
    if (done) {
        struct route_search search = { config->index, listener, &query, &path };
        query.has_certificate =
            routing_client_policy(config, listener, query.sni)->auth == CLIENT_AUTH_REQUIRED;
        enum route_verdict verdict = routing_match_routes(&search, &match);
        printf("listener %s (%s:%u)%s\n", listener->name, listener->place.file, listener->place.line,
               query.has_certificate ? ", with a client certificate, which is required" : "");
        if (!bytes_equal(bytes_first(query.target, path.exact.len), path.exact))
            printf("  the path is read as %.*s\n", BYTES_PRINT(path.exact));
        print_routes(&search, &match);
        print_destination(&match, query.target);
        if (!access_admits(&listener->rules.access, &query.client))
            print_refusal(ROUTE_DENIED, &(struct route_match){ .listener = listener }, &query.client);
        print_refusal(verdict, &match, &query.client);
    }
    path_free(&path);
    return done;
}

static bool has_port(const struct config_endpoints *addresses, unsigned long port) {
    for (size_t i = 0; i < addresses->count; i++)
        if (addresses->items[i].endpoint.port == port)
            return true;
    return false;
}

static const struct config_endpoints *addresses_for(const struct config_listener *listener,
                                                    const struct url *url) {
    return url->secure ? &listener->addresses : &listener->redirect_from;
}

static void explain_plain(const struct config_listener *listener, const struct url *url) {
    struct bytes target = buffer_bytes(&url->target);
    printf("listener %s (%s:%u), at its redirect_from\n", listener->name, listener->place.file,
           listener->place.line);
    if (listener->acme_challenges.text && bytes_start_with(target, "/.well-known/acme-challenge/"))
        printf("  the file %s%.*s\n", listener->acme_challenges.text, BYTES_PRINT(target));
    else if (listener->redirect_port == 443)
        printf("  redirect 308 to https://%.*s%.*s\n", BYTES_PRINT(url->host), BYTES_PRINT(target));
    else
        printf("  redirect 308 to https://%.*s:%u%.*s\n", BYTES_PRINT(url->host), listener->redirect_port,
               BYTES_PRINT(target));
}

static bool explain_all(const struct config *config, const struct url *url, const struct route_query *query,
                        struct error *error) {
    bool port_known = false, any = false;
    for (size_t i = 0; i < config->listener_count; i++) {
        port_known = port_known || has_port(addresses_for(&config->listeners[i], url), url->port);
        any = any || addresses_for(&config->listeners[i], url)->count > 0;
    }
    if (!any)
        return error_set(error, "no listener takes %s; add %s", url->secure ? "https" : "plain http",
                         url->secure ? "a [listener NAME]" : "redirect_from = :80 to one");
    if (!port_known) /* something in front may map the port */
        printf("no listener has port %lu, so each is shown\n", url->port);
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_endpoints *addresses = addresses_for(&config->listeners[i], url);
        if (addresses->count == 0 || (port_known && !has_port(addresses, url->port)))
            continue;
        if (!url->secure)
            explain_plain(&config->listeners[i], url);
        else if (!explain(config, &config->listeners[i], *query))
            return error_set(error, "out of memory");
    }
    return true;
}

bool check_url_command(const struct arguments *arguments, struct error *error) {
    const char *from = arguments->text[FLAG_FROM];
    struct ip_network client = { 0 };
    if (from && (strchr(from, '/') || !ip_network_parse(from, &client, error)))
        return error_set(error, "--from cannot be \"%.80s\"; write one IP address", from);
    struct url url = { 0 };
    const struct config *config = parse_url(arguments->text[FLAG_URL], &url, error)
                                      ? config_load(arguments->text[FLAG_CONFIG], error)
                                      : NULL;
    bool done = false;
    if (config) {
        uint8_t last = name_lower(url.host.at[url.host.len - 1]);
        bool is_address = last == ']' || (last >= '0' && last <= '9'); /* which no client sends as SNI */
        struct route_query query = { .sni = bytes_first(url.host, is_address ? 0 : url.host.len),
                                     .host = url.host,
                                     .target = buffer_bytes(&url.target),
                                     .has_field = has_field,
                                     .fields = arguments,
                                     .client = client.base };
        done = explain_all(config, &url, &query, error);
    }
    config_unref(config);
    buffer_free(&url.target);
    return done;
}
