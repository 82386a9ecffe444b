/* Warns of routes that do not do what they seem to. It asks the real matcher about sample requests for each
 * route, so that the warnings cannot drift from the rules. */
#include <stdio.h>

#include "common/config/route_index.h"
#include "common/config/validate.h"

#define UNLISTED "~" /* no host or path in a config is likely to be this */

struct sample {
    const struct config *config;
    const struct config_route *route;
    const struct config_listener *listener;
    const struct config_field *header; /* of the route's values for its name, the only one that is sent */
    struct route_query query;
    char host[HOST_NAME_MAX_LEN + 1], sni[HOST_NAME_MAX_LEN + 1];
};

static bool sample_has_field(const void *fields, const struct config_field *wanted) {
    const struct sample *sample = fields;
    const struct config_fields *sent = &sample->route->headers;
    for (const struct config_field *field = sent->items; field && field < sent->items + sent->count; field++)
        if (name_equal(field->name, wanted->name) &&
            (wanted->value.len == 0 || bytes_equal(field->value, wanted->value)) &&
            (field == sample->header || !name_equal(field->name, sample->header->name)))
            return true;
    return false;
}

/* The number says which item of each list to take, digit by digit. */
static const char *pick(const struct config_texts *list, size_t *number, const char *otherwise) {
    if (list->count == 0)
        return otherwise;
    const char *text = list->items[*number % list->count].text;
    *number /= list->count;
    return text;
}

static struct bytes sample_name(char name[HOST_NAME_MAX_LEN + 1], const char *pattern) {
    bool wildcard = pattern[0] == '*';
    (void)snprintf(name, HOST_NAME_MAX_LEN + 1, "%s%s", wildcard ? UNLISTED : "", pattern + wildcard);
    return bytes_of_text(name);
}

/* Makes the route's request of that number. False past the last. */
static bool make_sample(struct sample *sample, size_t number) {
    const struct config_route *route = sample->route;
    bool http = sample->listener->mode == MODE_HTTP;
    struct route_query *query = &sample->query;
    *query = (struct route_query){ .has_field = http ? sample_has_field : NULL,
                                   .fields = sample,
                                   .has_certificate = true };
    query->host = sample_name(sample->host, pick(&route->host, &number, ""));
    query->sni = sample_name(sample->sni, pick(&route->sni, &number, sample->host));
    query->alpn = bytes_of_text(pick(&route->alpn, &number, ""));
    query->target = bytes_of_text(pick(&route->paths, &number, http ? "/" UNLISTED : ""));
    sample->header = number < route->headers.count ? &route->headers.items[number] : NULL;
    return number < MAX(route->headers.count, 1);
}

static enum route_verdict match_sample(struct parse_state *state, const struct sample *sample,
                                       struct route_match *match) {
    struct request_path path;
    enum route_verdict verdict = ROUTE_NO_MEMORY;
    *match = (struct route_match){ 0 };
    if (path_read(sample->query.target, &path))
        verdict = routing_match_routes(
            &(struct route_search){ sample->config->index, sample->listener, &sample->query, &path }, match);
    path_free(&path);
    state->out_of_memory = state->out_of_memory || verdict == ROUTE_NO_MEMORY;
    return verdict;
}

/* The route that takes all of this one's requests, or NULL if this one gets some. */
static const struct config_route *find_rival(struct parse_state *state, struct sample *sample) {
    enum { SAMPLES_MAX = 4096 };
    const struct config *config = sample->config;
    const struct config_route *rival = NULL;
    for (size_t i = 0; i < config->listener_count; i++) {
        sample->listener = &config->listeners[i];
        for (size_t number = 0;
             route_covers_listener(sample->route, sample->listener) && make_sample(sample, number);
             number++) {
            struct route_match match;
            match_sample(state, sample, &match);
            rival = route_has_destination(sample->route) ? match.destination : match.route;
            if (rival == sample->route || number == SAMPLES_MAX)
                return NULL;
        }
    }
    return rival;
}

static void lint_shadowed(struct parse_state *state, struct sample *sample) {
    const struct config_route *route = sample->route;
    bool is_guard = route_restricts(route) || route->waives_certificate ||
                    RULE_WRITTEN(&route->rules, access.allow) ||
                    RULE_WRITTEN(&route->rules, max_request_rate);
    const struct config_route *rival =
        route_has_destination(route) || !is_guard ? find_rival(state, sample) : NULL;
    if (rival)
        validate_warn(state, route->place,
                      "[route %s] can never match: [route %s] at %s:%u takes all its traffic; merge the two, "
                      "or make this one differ or come first",
                      route->name, rival->name, rival->place.file, rival->place.line);
}

static void lint_certificate(struct parse_state *state, const struct sample *sample) {
    const struct config_route *route = sample->route;
    const struct config_client_policy *handshake =
        routing_client_policy(sample->config, sample->listener, sample->query.sni);
    if (route->needs_certificate && !routing_policy_covers(handshake, &route->client))
        validate_warn(state, route->place,
                      "[route %s] admits nobody: the handshake checks certificates against %s:%u; name the "
                      "same client_ca and client_crl in both",
                      route->name, handshake->ca.place.file, handshake->ca.place.line);
    if (route->waives_certificate && handshake->auth == CLIENT_AUTH_REQUIRED)
        validate_warn(state, route->place,
                      "[route %s] cannot waive a certificate that the handshake requires; require it in a "
                      "route with path = / instead",
                      route->name);
}

/* A client chooses its Host, and most backends serve the same paths under any. */
static void lint_other_hosts(struct parse_state *state, struct sample *sample) {
    const struct config_route *route = sample->route;
    if (!route_restricts(route) || route->paths.count == 0 || route->host.count + route->sni.count == 0)
        return;
    struct route_match own, other;
    match_sample(state, sample, &own);
    sample->query.host = sample->query.sni = BYTES_LITERAL(UNLISTED);
    sample->query.has_certificate = false;
    if (match_sample(state, sample, &other) == ROUTE_FOUND && own.backend && other.backend == own.backend)
        validate_warn(state, route->place,
                      "[route %s] guards %.*s only under its own names, and any other Host reaches it at "
                      "[backend %s]; remove host and sni from the route",
                      route->name, BYTES_PRINT(bytes_first(sample->query.target, 80)), own.backend->name);
}

static void lint_redirect_loop(struct parse_state *state, struct sample *sample) {
    const struct config_route *route = sample->route;
    const char *url = route->rules.redirect.text;
    if (!url || !bytes_start_with(bytes_of_text(url), "https://") || route->headers.count > 0 ||
        sample->listener->redirect_port != 443)
        return;
    url += strlen("https://");
    size_t host_len = strcspn(url, "/?#");
    sample->query.host = sample->query.sni = bytes_of(url, host_len);
    if (url[host_len] == '/' || route->rules.strip_path)
        sample->query.target = bytes_of_text(url + host_len);
    struct route_match match;
    match_sample(state, sample, &match);
    if (match.destination == route && route->host.count + route->sni.count > 0)
        validate_warn(state, route->rules.redirect.place,
                      "[route %s] matches the URL that it redirects to, so clients go round in a loop; "
                      "change its host or path",
                      route->name);
}

/* Two policies for one name: only the first is ever used. */
static void lint_second_policy(struct parse_state *state, const struct sample *sample) {
    const struct config_route *route = sample->route;
    if (route->client.auth == CLIENT_AUTH_UNSET || route->needs_certificate)
        return;
    const struct config_route *used =
        route_index_policy(&sample->config->index->policies, sample->listener, sample->query.sni);
    if (used &&
        (used->client.auth != route->client.auth || !config_same_trust(&used->client, &route->client)))
        validate_warn(state, route->place,
                      "the client_auth of [route %s] has no effect for %s: [route %s] at %s:%u comes first; "
                      "remove one of the two",
                      route->name, sample->sni, used->name, used->place.file, used->place.line);
}

/* Some editors save an accent apart from its letter, but browsers send what people type, which has them
 * joined. */
static void lint_accents(struct parse_state *state, const struct config_route *route) {
    for (size_t i = 0; i < route->paths.count; i++)
        if (strchr(route->paths.items[i].text, '\xcc')) /* the first byte of U+0300 to U+033F */
            validate_warn(state, route->paths.items[i].place,
                          "%.80s has an accent that is a character of its own, so it will not match the "
                          "usual spelling; save the file as NFC, or percent-encode the path",
                          route->paths.items[i].text);
}

void lint_routes(struct parse_state *state) {
    const struct config *config = state->config;
    for (size_t i = 0; i < config->route_count; i++) {
        struct sample sample = { .config = config, .route = &config->routes[i] };
        lint_accents(state, sample.route);
        if (route_affects_requests(sample.route))
            lint_shadowed(state, &sample);
        size_t warnings = config->warnings.count;
        for (size_t j = 0; j < config->listener_count && config->warnings.count == warnings; j++) {
            sample.listener = &config->listeners[j];
            if (!route_covers_listener(sample.route, sample.listener) || !make_sample(&sample, 0))
                continue;
            lint_second_policy(state, &sample);
            lint_certificate(state, &sample);
            lint_other_hosts(state, &sample);
            lint_redirect_loop(state, &sample);
        }
    }
}
