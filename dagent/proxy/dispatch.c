/* Where the config's routes and rules meet an exchange. */
#include "common/base/clock.h"
#include "dagent/proxy/forwarding.h"
#include "dagent/proxy/internal.h"
#include "dagent/proxy/sticky.h"
#include "dagent/proxy/syntax.h"

static bool has_field(const void *context, const struct config_field *wanted) {
    const struct fields *fields = context;
    for (size_t i = 0; i < fields->count; i++)
        if (text_same(fields->items[i].name, wanted->name) &&
            (wanted->value.len == 0 || bytes_equal(fields->items[i].value, wanted->value)))
            return true;
    return false;
}

static enum outcome exchange_route(struct exchange *exchange, const struct request *request) {
    const struct msg_session *session = &exchange->info.session;
    struct route_match *match = &exchange->rules.match;
    const struct route_query query = { .sni = session->sni,
                                       .host = authority_host(request->authority),
                                       .alpn = session->alpn,
                                       .target = request->target,
                                       .has_field = has_field,
                                       .fields = request->fields,
                                       .client = exchange->info.client,
                                       .has_certificate = session->client_sha256.len > 0 };
    enum route_verdict verdict = routing_match(exchange->config, exchange->listener, &query, match);
    exchange->route = match->refused_by ? match->refused_by : match->route;
    exchange->backend = verdict == ROUTE_FOUND ? match->backend : NULL;
    return outcome_of_verdict(verdict);
}

static bool exchange_describe_client(struct exchange *exchange, struct request *request,
                                     const struct ip_port *peer, bool trusted) {
    enum client_identity identity = exchange->rules.match.identity;
    const struct msg_session *session = identity == IDENTITY_WITHHELD ? NULL : &exchange->info.session;
    return forwarding_amend(request->fields, &exchange->address_text, peer, session, trusted,
                            identity == IDENTITY_ASKED);
}

static enum outcome exchange_apply_rules(struct exchange *exchange, struct rule_request *context) {
    const struct route_match *match = &exchange->rules.match;
    LOCAL_FIELDS(answer_fields);
    context->answer_fields = &answer_fields;
    context->now_ms = clock_monotonic_ms();
    context->is_continued = exchange->download.state == DOWNLOAD_CONTINUING;
    exchange->body_limit = ROUTING_RULE(match, max_body_size);
    exchange->buffer_limit = ROUTING_RULE(match, buffer_request);
    enum outcome outcome = rules_on_request(context);
    if (outcome != OUTCOME_OK)
        exchange_answer(exchange, outcome, context->status > 0 ? context->status : outcomes[outcome].status,
                        &answer_fields);
    context->answer_fields = NULL;
    return outcome;
}

enum outcome exchange_dispatch(struct exchange *exchange, struct request *request) {
    const struct config_networks *proxies = &exchange->listener->trust_forwarded;
    const struct ip_port peer = exchange->info.client;
    bool trusted = config_networks_contain(proxies, &peer);
    if (trusted) /* from here on, this address is the one that is judged, limited, balanced on and logged */
        exchange->info.client = forwarding_client(request->fields, proxies, &peer);
    exchange->upstream.client = exchange->info.client;

    enum outcome outcome = exchange_route(exchange, request);
    const struct route_match *match = &exchange->rules.match;
    bool has_rules = match->has_rules || match->guards_paths || match->limit_count > 0;
    struct rule_request context = { .state = &exchange->rules,
                                    .request = request,
                                    .client = exchange->info.client,
                                    .from_trusted_peer = trusted };
    if (has_rules && !rules_identify(&context))
        return OUTCOME_NO_MEMORY;
    if (outcome != OUTCOME_OK)
        return outcome;
    if (!exchange_describe_client(exchange, request, &peer, trusted))
        return OUTCOME_NO_MEMORY;
    if (exchange->backend && exchange->backend->balance == SERVERS_COOKIE)
        exchange->upstream.preferred = sticky_server(exchange->backend, request->fields);
    return has_rules ? exchange_apply_rules(exchange, &context) : OUTCOME_OK;
}

bool exchange_amend_response(struct exchange *exchange, struct response *head) {
    struct route_match *match = &exchange->rules.match;
    enum outcome outcome = exchange->progress.outcome;
    if (!exchange->listener)
        return true;
    if (!match->listener)
        routing_match_listener(exchange->listener, match);
    bool server_is_new = exchange->server != 0 && exchange->server != exchange->upstream.preferred;
    if (server_is_new && exchange->backend->balance == SERVERS_COOKIE &&
        !sticky_tie(exchange->backend, exchange->server, head->fields))
        return false;
    return (!match->has_rules && outcome == OUTCOME_OK) || rules_on_response(&exchange->rules, outcome, head);
}
