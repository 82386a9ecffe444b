#include "dagent/proxy/rules.h"

#include <openssl/rand.h>
#include <stdio.h>

#include "common/base/http_text.h"
#include "common/config/path.h"
#include "dagent/proxy/header_rules.h"
#include "dagent/proxy/rate_limit.h"
#include "dagent/proxy/syntax.h"

#define REQUEST_ID_FIELD BYTES_LITERAL("X-Request-ID")

static enum outcome unless_out_of_memory(bool done) {
    return done ? OUTCOME_OK : OUTCOME_NO_MEMORY;
}

/* A copy that lasts as long as the fields. Its `at` is NULL without memory. */
static struct bytes keep(struct fields *fields, struct bytes text) {
    uint8_t *copy = fields_allocate(fields, text.len);
    if (copy)
        bytes_copy(copy, text);
    return bytes_of(copy, copy ? text.len : 0);
}

static bool set_to_copy(struct fields *fields, struct bytes name, struct bytes value) {
    value = keep(fields, value);
    return value.at && fields_set(fields, name, value);
}

bool rules_identify(struct rule_request *context) {
    char *id = context->state->request_id;
    if (!ROUTING_RULE(&context->state->match, request_id))
        return true;
    struct bytes given = fields_find(context->request->fields, REQUEST_ID_FIELD);
    if (context->from_trusted_peer && given.len > 0 && span_target(given) == given.len &&
        bytes_to_text(given, id, REQUEST_ID_MAX + 1))
        return true;
    uint64_t random[2];
    return RAND_bytes((uint8_t *)random, sizeof random) == 1 &&
           snprintf(id, REQUEST_ID_MAX + 1, "%016" PRIx64 "%016" PRIx64, random[0], random[1]) > 0;
}

static bool within_rate(const struct rule_request *context, const char *kind, const char *name,
                        const struct config_rules *rules) {
    struct token_rate rate = { rules->max_request_rate, rules->max_request_burst > 0
                                                            ? rules->max_request_burst
                                                            : rules->max_request_rate };
    return rate.per_second == 0 || rate_limit_take(kind, name, &context->client, rate, context->now_ms);
}

static enum outcome limit_rate(struct rule_request *context) {
    const struct route_match *match = &context->state->match;
    if (context->is_continued)
        return OUTCOME_OK;
    bool within = match->limit_count > 0 ||
                  within_rate(context, "listener", match->listener->name, &match->listener->rules);
    for (size_t i = 0; within && i < match->limit_count; i++)
        within = within_rate(context, "route", match->limits[i]->name, &match->limits[i]->rules);
    if (within)
        return OUTCOME_OK;
    /* No rate is below one a second, so a second always brings a token. */
    return fields_append(context->answer_fields, BYTES_LITERAL("Retry-After"), BYTES_LITERAL("1"))
               ? OUTCOME_RATE_LIMITED
               : OUTCOME_NO_MEMORY;
}

static enum outcome redirect(struct rule_request *context) {
    const struct route_match *match = &context->state->match;
    if (!match->redirect)
        return OUTCOME_OK;
    struct buffer location = { 0 };
    bool done = routing_location(match, context->request->target, &location) &&
                set_to_copy(context->answer_fields, BYTES_LITERAL("Location"), buffer_bytes(&location));
    buffer_free(&location);
    context->status = done ? ROUTING_RULE(match, redirect_status) : 0;
    return done ? OUTCOME_REDIRECTED : OUTCOME_NO_MEMORY;
}

static enum outcome strip_path(struct rule_request *context) {
    struct request *request = context->request;
    unsigned segments = context->state->match.stripped_segments;
    if (segments == 0)
        return OUTCOME_OK;
    struct buffer target = { 0 };
    bool done = buffer_append(&target, BYTES_LITERAL("/")) && path_strip(request->target, segments, &target);
    struct bytes text = buffer_bytes(&target);
    if (done)
        request->target = keep(request->fields, bytes_after(text, bytes_start_with(text, "//")));
    buffer_free(&target);
    return unless_out_of_memory(done && request->target.at);
}

/* IIS, Symfony and others let these fields replace the path, after we have judged it. */
static void remove_path_overrides(struct fields *fields) {
    header_rules_remove(fields, BYTES_LITERAL("X-Original-URL"));
    header_rules_remove(fields, BYTES_LITERAL("X-Rewrite-URL"));
}

static enum outcome drop_path_overrides(struct rule_request *context) {
    if (context->state->match.guards_paths && !context->from_trusted_peer)
        remove_path_overrides(context->request->fields);
    return OUTCOME_OK;
}

static enum outcome send_request_id(struct rule_request *context) {
    struct bytes id = bytes_of_text(context->state->request_id);
    if (id.len == 0)
        return OUTCOME_OK;
    header_rules_remove(context->request->fields, REQUEST_ID_FIELD);
    return unless_out_of_memory(fields_append(context->request->fields, REQUEST_ID_FIELD, id));
}

static enum outcome add_via(struct rule_request *context) { /* RFC 9110, 7.6.3 */
    static const char *const hops[] = { [HTTP_10] = "1.0 cssl", [HTTP_11] = "1.1 cssl", [HTTP_2] = "2 cssl" };
    struct request *request = context->request;
    return unless_out_of_memory(
        !ROUTING_RULE(&context->state->match, via) ||
        fields_append(request->fields, BYTES_LITERAL("Via"), bytes_of_text(hops[request->version])));
}

static enum outcome edit_request_fields(struct rule_request *context) {
    return unless_out_of_memory(header_rules_edit_request(&context->state->match, context->request));
}

enum outcome rules_on_request(struct rule_request *context) {
    /* The operator's own edits come last, so that they can undo any other. */
    static enum outcome (*const hooks[])(struct rule_request *) = {
        limit_rate, redirect, strip_path, drop_path_overrides, send_request_id, add_via, edit_request_fields,
    };
    enum outcome outcome = OUTCOME_OK;
    for (size_t i = 0; outcome == OUTCOME_OK && i < ARRAY_LEN(hooks); i++)
        outcome = hooks[i](context);
    return outcome;
}

void rules_on_trailers(const struct rule_state *state, struct fields *trailers) {
    if (state->match.guards_paths)
        remove_path_overrides(trailers);
    if (state->request_id[0])
        header_rules_remove(trailers, REQUEST_ID_FIELD);
    if (state->match.has_rules)
        header_rules_filter_trailers(&state->match, trailers);
}

struct rule_response {
    const struct rule_state *state;
    enum outcome outcome;
    struct fields *fields;
};

static bool add_hsts(const struct rule_response *context) { /* RFC 6797, 6.1 */
    uint64_t max_age_ms = ROUTING_RULE(&context->state->match, hsts);
    char value[32];
    return max_age_ms == HSTS_OFF ||
           (snprintf(value, sizeof value, "max-age=%" PRIu64, max_age_ms / 1000) > 0 &&
            set_to_copy(context->fields, BYTES_LITERAL("Strict-Transport-Security"), bytes_of_text(value)));
}

/* The answers that rules give always have one, since we are their origin server (RFC 9110, 6.6.1). */
static bool add_date(const struct rule_response *context) {
    enum outcome outcome = context->outcome;
    bool wanted = outcome == OUTCOME_REDIRECTED || outcome == OUTCOME_DENIED ||
                  outcome == OUTCOME_NO_CERTIFICATE || outcome == OUTCOME_BAD_PATH ||
                  outcome == OUTCOME_RATE_LIMITED || outcome == OUTCOME_BODY_TOO_LARGE ||
                  ROUTING_RULE(&context->state->match, date);
    if (!wanted || fields_find(context->fields, BYTES_LITERAL("Date")).len > 0)
        return true;
    struct http_date now = http_date(time(NULL));
    return set_to_copy(context->fields, BYTES_LITERAL("Date"), bytes_of_text(now.text));
}

static bool return_request_id(const struct rule_response *context) {
    struct bytes id = bytes_of_text(context->state->request_id);
    return id.len == 0 || set_to_copy(context->fields, REQUEST_ID_FIELD, id);
}

static bool edit_response_fields(const struct rule_response *context) {
    return header_rules_edit_response(&context->state->match, context->fields);
}

bool rules_on_response(const struct rule_state *state, enum outcome outcome, struct response *head) {
    static bool (*const hooks[])(const struct rule_response *) = { add_hsts, add_date, return_request_id,
                                                                   edit_response_fields };
    const struct rule_response context = { state, outcome, head->fields };
    for (size_t i = 0; i < ARRAY_LEN(hooks); i++)
        if (!hooks[i](&context))
            return false;
    return true;
}
