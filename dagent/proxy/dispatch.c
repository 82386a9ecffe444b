/* Where the config's routes and rules meet an exchange. */
#include "common/config/routing.h"
#include "dagent/proxy/forwarding.h"
#include "dagent/proxy/internal.h"
#include "dagent/proxy/syntax.h"

static enum outcome exchange_route(struct exchange *exchange, const struct request *request) {
    const struct msg_session *session = &exchange->info.session;
    struct route_query query = { .sni = session->sni,
                                 .host = authority_host(request->authority),
                                 .alpn = session->alpn };
    if (!routing_host_allowed(exchange->config, exchange->listener, &query, session->client_sha256.len > 0))
        return OUTCOME_MISDIRECTED;
    exchange->backend = routing_backend(exchange->config, exchange->listener, &query);
    return exchange->backend ? OUTCOME_OK : OUTCOME_NO_ROUTE;
}

/* Under one name's policy, a client may ask for a host that has none. That host's backend never agreed to the
 * CA, and may also serve names for which it believes the identity fields. */
static bool exchange_leaves_policy(const struct exchange *exchange, const struct request *request) {
    const struct msg_session *session = &exchange->info.session;
    struct bytes host = authority_host(request->authority);
    struct route_query home = { .sni = session->sni, .host = session->sni, .alpn = session->alpn };
    return routing_client_policy(exchange->config, exchange->listener, host)->auth == CLIENT_AUTH_NONE &&
           routing_backend(exchange->config, exchange->listener, &home) != exchange->backend;
}

static bool exchange_describe_client(struct exchange *exchange, struct request *request) {
    const struct connection_info *info = &exchange->info;
    const struct config_listener *listener = exchange->listener;
    bool trusted = config_networks_contain(&listener->trust_forwarded, &info->client);
    bool asked =
        routing_client_policy(exchange->config, listener, info->session.sni)->auth != CLIENT_AUTH_NONE;
    struct connection_info anonymous;
    if ((asked || info->session.client_sha256.len > 0) && exchange_leaves_policy(exchange, request)) {
        anonymous = *info;
        anonymous.session.client_sha256 = (struct bytes){ 0 };
        info = &anonymous;
        asked = false;
    }
    return forwarding_amend(request->fields, &exchange->address_text, info, trusted, asked);
}

enum outcome exchange_dispatch(struct exchange *exchange, struct request *request) {
    enum outcome outcome = exchange_route(exchange, request);
    if (outcome != OUTCOME_OK)
        return outcome;
    exchange->upstream.client = exchange->info.client;
    return exchange_describe_client(exchange, request) ? OUTCOME_OK : OUTCOME_NO_MEMORY;
}

bool exchange_amend_response(struct exchange *exchange UNUSED, struct response *head UNUSED) {
    return true;
}
