/* Any config: it is refused with its place, or else every route can be looked up. */
#include <stdlib.h>

#include "common/config/routing.h"
#include "common/config/text_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool may_open_files(struct bytes input) {
    struct buffer text = { 0 };
    bool found = !text_normalise(input, &text) || !buffer_append(&text, bytes_of("", 1)) ||
                 strcasestr((const char *)buffer_bytes(&text).at, "include");
    buffer_free(&text);
    return found;
}

static void look_up(const struct config *config, struct bytes sni, struct bytes host, struct bytes target) {
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *listener =
            routing_listener(config, bytes_of_text(config->listeners[i].name));
        const struct config_client_policy *policy = routing_client_policy(config, listener, sni);
        if (listener != &config->listeners[i] || policy->auth == CLIENT_AUTH_UNSET ||
            (policy->auth != CLIENT_AUTH_NONE && !policy->ca.text))
            abort();
        struct route_query query = {
            .sni = sni, .host = host, .alpn = BYTES_LITERAL("h2"), .target = target
        };
        struct route_match match;
        if (routing_match(config, listener, &query, &match) == ROUTE_FOUND &&
            !match.backend == !match.redirect)
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes input = bytes_of(data, size);
    if (may_open_files(input))
        return -1;
    struct error error;
    const struct config *config = config_parse(input, "/fuzz.conf", &error);
    if (!config && !bytes_start_with(bytes_of_text(error.text), "/fuzz.conf:"))
        abort();
    for (size_t i = 0; config && i < config->route_count; i++) {
        const struct config_route *route = &config->routes[i];
        look_up(config, route->sni.count > 0 ? bytes_of_text(route->sni.items[0].text) : input,
                route->host.count > 0 ? bytes_of_text(route->host.items[0].text) : input,
                route->paths.count > 0 ? bytes_of_text(route->paths.items[0].text) : input);
    }
    config_unref(config);
    return 0;
}
