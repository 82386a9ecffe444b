#include "dagent/proxy/validate.h"

#include "dagent/proxy/syntax.h"

enum { CONNECTION_OPTIONS_MAX = 32 }; /* each costs a pass over all fields */

/* What the fields that belong to this hop say. */
struct hop {
    struct bytes host, upgrade;
    uint64_t length;
    unsigned hosts, options;
    unsigned chunked, identity, other_codings; /* how often Transfer-Encoding names each */
    bool has_length, bad_length, has_codings, ends_chunked, empty_coding;
    bool closes, keeps_alive, upgrades, takes_trailers, expects_continue;
};

enum parse_result fields_accept(struct fields *fields, struct bytes name, struct bytes value,
                                bool never_indexed) {
    if (name.len == 0 || span_token(name) < name.len)
        return PARSE_BAD_FIELD_NAME;
    if (span_value(value) < value.len)
        return PARSE_BAD_FIELD_VALUE;
    struct field field = { name, blanks_trim(value), field_kind_of(name), never_indexed };
    return fields_push(fields, field) ? PARSE_OK : PARSE_NO_MEMORY;
}

static bool list_has_empty_end(struct bytes list) {
    return list.len == 0 || list.at[0] == ',' || list.at[list.len - 1] == ',';
}

/* The same number may come more than once (RFC 9110, 8.6). */
static void hop_read_length(struct hop *hop, struct bytes list) {
    hop->bad_length |= list_has_empty_end(list);
    for (struct bytes digits; members_next(&list, &digits);) {
        uint64_t length;
        hop->bad_length |= !decimal_parse(digits, &length) || (hop->has_length && length != hop->length);
        hop->length = length;
        hop->has_length = true;
    }
    hop->has_length = true;
}

static void hop_read_codings(struct hop *hop, struct bytes list) {
    hop->has_codings = true;
    hop->empty_coding |= list_has_empty_end(list);
    for (struct bytes coding; members_next(&list, &coding);) {
        hop->ends_chunked = text_same(coding, BYTES_LITERAL("chunked"));
        if (hop->ends_chunked)
            hop->chunked++;
        else if (text_same(coding, BYTES_LITERAL("identity")))
            hop->identity++;
        else
            hop->other_codings++;
    }
}

/* A field that Connection names belongs to this hop (RFC 9110, 7.6.1). */
static void hop_read_options(struct hop *hop, struct bytes list, struct fields *fields) {
    for (struct bytes option; members_next(&list, &option) && ++hop->options <= CONNECTION_OPTIONS_MAX;) {
        if (text_same(option, BYTES_LITERAL("keep-alive"))) {
            hop->keeps_alive = true;
            continue;
        }
        hop->closes |= text_same(option, BYTES_LITERAL("close"));
        hop->upgrades |= text_same(option, BYTES_LITERAL("upgrade"));
        for (struct field *field = fields->items; field < fields->items + fields->count; field++)
            if (field_is_end_to_end(field) && text_same(field->name, option))
                field->kind = FIELD_HOP;
    }
}

static void hop_read_field(struct hop *hop, const struct field *field, struct fields *fields) {
    switch (field->kind) {
    case FIELD_CONTENT_LENGTH:
        hop_read_length(hop, field->value);
        break;
    case FIELD_TRANSFER_ENCODING:
        hop_read_codings(hop, field->value);
        break;
    case FIELD_CONNECTION:
        hop_read_options(hop, field->value, fields);
        break;
    case FIELD_HOST:
        hop->hosts++;
        hop->host = field->value;
        break;
    case FIELD_UPGRADE:
        hop->upgrade = field->value;
        break;
    case FIELD_TE:
        hop->takes_trailers |= members_include(field->value, BYTES_LITERAL("trailers"));
        break;
    case FIELD_EXPECT:
        hop->expects_continue |= members_include(field->value, BYTES_LITERAL("100-continue"));
        break;
    default:
        break;
    }
}

static enum parse_result hop_read(struct hop *hop, struct fields *fields, enum http_version version) {
    *hop = (struct hop){ .length = LENGTH_UNSTATED };
    for (size_t i = 0; i < fields->count; i++)
        hop_read_field(hop, &fields->items[i], fields);
    hop->keeps_alive = !hop->closes && (version != HTTP_10 || hop->keeps_alive);
    if (version == HTTP_2 && hop->has_codings) /* RFC 9113, 8.2.2 */
        return PARSE_BAD_CODING;
    return hop->options > CONNECTION_OPTIONS_MAX ? PARSE_TOO_MANY_OPTIONS : PARSE_OK;
}

/* In a tunnel that carries HTTP again, requests would pass unrouted and with their own forwarding fields. */
static bool upgrade_may_pass(struct bytes offers) {
    if (text_has_control(offers))
        return false;
    for (struct bytes offer; members_next(&offers, &offer);)
        if (text_starts_with(offer, BYTES_LITERAL("h2")) || text_starts_with(offer, BYTES_LITERAL("http")) ||
            text_starts_with(offer, BYTES_LITERAL("tls")))
            return false;
    return true;
}

/* A proxy in front of us might find another end to such a request (RFC 9112, 6.1 and 6.3). */
static enum parse_result request_check_framing(const struct hop *hop, enum http_version version) {
    if (hop->bad_length)
        return PARSE_BAD_LENGTH;
    if (!hop->has_codings)
        return PARSE_OK;
    if (hop->has_length)
        return PARSE_LENGTH_AND_CHUNKS;
    if (version == HTTP_10 || !hop->ends_chunked || hop->chunked > 1 || hop->empty_coding)
        return PARSE_BAD_CODING;
    return hop->identity + hop->other_codings > 0 ? PARSE_UNSUPPORTED : PARSE_OK;
}

static enum parse_result request_read_host(struct request *request, const struct hop *hop) {
    if (request->version == HTTP_2) { /* RFC 9113, 8.3.1 */
        for (size_t i = 0; hop->hosts > 0 && i < request->fields->count; i++) {
            const struct field *field = &request->fields->items[i];
            if (field->kind == FIELD_HOST && request->authority.len == 0)
                request->authority = field->value;
            if (field->kind == FIELD_HOST && !text_same(request->authority, field->value))
                return PARSE_TWO_HOSTS;
        }
        if (request->authority.len == 0)
            return PARSE_NO_HOST;
    } else { /* RFC 9112, 3.2 */
        if (hop->hosts > 1)
            return PARSE_TWO_HOSTS;
        if (hop->hosts == 0 && request->version == HTTP_11)
            return PARSE_NO_HOST;
        request->authority = hop->host;
    }
    return request->authority.len == 0 || authority_host(request->authority).len > 0 ? PARSE_OK
                                                                                     : PARSE_BAD_HOST;
}

/* The authority of an absolute target replaces Host (RFC 9112, 3.2.2). */
static enum parse_result request_read_target(struct request *request) {
    struct bytes target = request->target;
    if (target_valid(request->method, target))
        return PARSE_OK;
    if (request->version == HTTP_2 || span_target(target) < target.len)
        return PARSE_BAD_TARGET;
    if (text_starts_with(target, BYTES_LITERAL("https://")))
        target = bytes_after(target, sizeof "https://" - 1);
    else if (text_starts_with(target, BYTES_LITERAL("http://")))
        target = bytes_after(target, sizeof "http://" - 1);
    else
        return PARSE_BAD_TARGET;
    size_t len = 0;
    while (len < target.len && target.at[len] != '/' && target.at[len] != '?')
        len++;
    request->authority = bytes_first(target, len);
    request->target = bytes_after(target, len);
    if (request->target.len == 0 && bytes_equal(request->method, BYTES_LITERAL("OPTIONS")))
        request->target = BYTES_LITERAL("*"); /* RFC 9112, 3.2.4 */
    return authority_host(request->authority).len > 0 ? PARSE_OK : PARSE_BAD_HOST;
}

enum parse_result request_validate(struct request *request, bool ended) {
    if (request->method.len == 0 || span_token(request->method) < request->method.len)
        return PARSE_BAD_METHOD;
    if (bytes_equal(request->method, BYTES_LITERAL("CONNECT")))
        return PARSE_UNSUPPORTED;
    struct hop hop;
    enum parse_result result = hop_read(&hop, request->fields, request->version);
    if (result != PARSE_OK || (result = request_check_framing(&hop, request->version)) != PARSE_OK ||
        (result = request_read_host(request, &hop)) != PARSE_OK ||
        (result = request_read_target(request)) != PARSE_OK)
        return result;
    request->length = hop.length;
    if (request->version == HTTP_2 && ended && hop.has_length && hop.length > 0)
        return PARSE_BAD_LENGTH;
    if (request->version == HTTP_2 && ended && !method_is_safe(request->method))
        request->length = 0; /* many HTTP/1.1 servers insist on a length (RFC 9110, 8.6) */
    bool streams = request->version == HTTP_2 ? !ended : hop.ends_chunked;
    request->framing = request->length != LENGTH_UNSTATED ? FRAMING_LENGTH
                       : streams                          ? FRAMING_STREAM
                                                          : FRAMING_NONE;
    request->keep_alive = hop.keeps_alive;
    request->takes_trailers = request->version != HTTP_10 && hop.takes_trailers;
    request->expects_continue = request->version != HTTP_10 && hop.expects_continue;
    bool upgrades = request->version == HTTP_11 && hop.upgrades && upgrade_may_pass(hop.upgrade);
    request->upgrade = upgrades ? hop.upgrade : (struct bytes){ 0 };
    return PARSE_OK;
}

/* RFC 9112, 6.3. Chunks override a length, and we never offer any other coding. */
static enum parse_result response_read_framing(struct response *response, const struct hop *hop) {
    if (hop->other_codings > 0 || (hop->chunked > 0 && !hop->ends_chunked))
        return PARSE_BAD_CODING;
    if (hop->bad_length && !hop->ends_chunked)
        return PARSE_BAD_LENGTH;
    response->framing = hop->ends_chunked ? FRAMING_STREAM : hop->has_length ? FRAMING_LENGTH : FRAMING_CLOSE;
    return PARSE_OK;
}

enum parse_result response_validate(struct response *response, enum http_version version, bool answers_head) {
    unsigned status = response->status;
    if (status < 100 || status > 999 || (status == 101 && version == HTTP_2))
        return PARSE_BAD_STATUS;
    struct hop hop;
    enum parse_result result = hop_read(&hop, response->fields, version);
    response->framing = FRAMING_NONE;
    if (result == PARSE_OK && !answers_head && status_has_body(status))
        result = response_read_framing(response, &hop);
    if (result != PARSE_OK)
        return result;
    bool upgrades = upgrade_may_pass(hop.upgrade);
    if (status == 101 && (!upgrades || hop.upgrade.len == 0)) /* we never offered that (RFC 9110, 7.8) */
        return PARSE_BAD_UPGRADE;
    response->upgrade = text_has_control(hop.upgrade) ? (struct bytes){ 0 } : hop.upgrade;
    if (version == HTTP_2 && response->framing == FRAMING_CLOSE)
        response->framing = FRAMING_STREAM;
    if (version == HTTP_2 || text_has_control(response->reason))
        response->reason = bytes_of_text(status_reason(status));
    bool has_length = status >= 200 && status != 204 && !hop.bad_length && !hop.ends_chunked;
    response->length = has_length ? hop.length : LENGTH_UNSTATED;
    /* A server that frames so loosely may send more bytes, which would pass for the next response. */
    bool odd_codings = hop.has_codings && (hop.has_length || version == HTTP_10 || hop.chunked != 1 ||
                                           hop.identity + hop.other_codings > 0 || hop.empty_coding);
    bool announces_body = status == 204 && (hop.has_codings || (hop.has_length && hop.length > 0));
    response->keep_alive = hop.keeps_alive && response->framing != FRAMING_CLOSE && !hop.bad_length &&
                           !odd_codings && !announces_body;
    return PARSE_OK;
}
