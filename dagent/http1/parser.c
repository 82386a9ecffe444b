#include "dagent/http1/parser.h"

#include "common/base/metrics.h"
#include "dagent/proxy/syntax.h"

enum { CONNECTION_OPTIONS_MAX = 32 };

DEFINE_LIMIT_COUNTER(too_many_options, "connection_options")

/* A request typed by hand may end all its lines with LF (RFC 9112, 2.2), but may not mix the two kinds. */
enum line_ends { ENDS_CRLF = 1, ENDS_LF = 2, ENDS_ANY = ENDS_CRLF | ENDS_LF };

struct scanner { /* after the first fault, it takes nothing more */
    struct bytes rest;
    enum parse_result result;
    unsigned ends_allowed, ends_seen;
};

/* What the fields that belong to this hop say. */
struct hop {
    struct bytes host, upgrade;
    uint64_t length;
    unsigned hosts, lengths, codings, options;
    bool has_transfer_encoding, ends_chunked, closes, keeps_alive, upgrades, takes_trailers, expects_continue;
};

static void scan_fail(struct scanner *scan, enum parse_result result) {
    if (scan->result == PARSE_OK)
        scan->result = result;
    scan->rest.len = 0;
}

/* The next byte is not what the grammar wants, or has not come yet. */
static void scan_stuck(struct scanner *scan) {
    scan_fail(scan, scan->rest.len == 0 ? PARSE_NEED_MORE : PARSE_MALFORMED);
}

static struct bytes scan_take(struct scanner *scan, size_t len) {
    struct bytes taken = bytes_first(scan->rest, len);
    scan->rest = bytes_of(scan->rest.at + taken.len, scan->rest.len - taken.len);
    return taken;
}

static struct bytes scan_some(struct scanner *scan, size_t len) {
    if (len == 0)
        scan_stuck(scan);
    return scan_take(scan, len);
}

static bool scan_sees(const struct scanner *scan, uint8_t c) {
    return scan->rest.len > 0 && scan->rest.at[0] == c;
}

static bool scan_skip(struct scanner *scan, uint8_t c) {
    return scan_sees(scan, c) && scan_take(scan, 1).len > 0;
}

static void scan_expect(struct scanner *scan, uint8_t c) {
    if (!scan_skip(scan, c))
        scan_stuck(scan);
}

static unsigned scan_digit(struct scanner *scan) {
    struct bytes digit = scan_some(scan, scan->rest.len > 0 && char_is_digit(scan->rest.at[0]));
    return digit.len > 0 ? digit.at[0] - (unsigned)'0' : 0;
}

static void scan_line_end(struct scanner *scan) {
    unsigned end = scan_skip(scan, '\r') ? ENDS_CRLF : ENDS_LF;
    scan_expect(scan, '\n');
    scan->ends_seen |= end;
    if (!(end & scan->ends_allowed))
        scan_fail(scan, PARSE_MALFORMED);
}

static enum http_version scan_version(struct scanner *scan) {
    for (const char *c = "HTTP/"; *c; c++)
        scan_expect(scan, (uint8_t)*c);
    unsigned major = scan_digit(scan);
    scan_expect(scan, '.');
    unsigned minor = scan_digit(scan);
    if (major != 1)
        scan_fail(scan, PARSE_BAD_VERSION);
    return minor == 0 ? HTTP_10 : HTTP_11;
}

/* Up to and with the empty line. A folded line (RFC 9112, 5.2) starts with no name, and so is refused. */
static void scan_fields(struct scanner *scan, struct fields *fields, bool blanks_before_colon) {
    while (scan->result == PARSE_OK && !scan_sees(scan, '\r') && !scan_sees(scan, '\n')) {
        struct bytes name = scan_some(scan, span_token(scan->rest));
        while (blanks_before_colon && (scan_skip(scan, ' ') || scan_skip(scan, '\t')))
            ;
        scan_expect(scan, ':');
        struct bytes value = blanks_trim(scan_take(scan, span_value(scan->rest)));
        scan_line_end(scan);
        if (scan->result == PARSE_OK && !fields_add(fields, name, value))
            scan_fail(scan, PARSE_HEAD_TOO_LARGE);
    }
    scan_line_end(scan);
}

static bool has_empty_line(struct bytes text) {
    return memmem(text.at, text.len, "\n\r\n", 3) || memmem(text.at, text.len, "\n\n", 2);
}

/* False while another attempt would find no more than the last one did. */
static bool scan_begin(struct scanner *scan, struct bytes in, struct head_search *search, unsigned ends) {
    *scan = (struct scanner){ .rest = bytes_first(in, search->limit), .ends_allowed = ends };
    if (in.len == 0)
        return false;
    if (search->scanned <= 2 || in.len >= search->limit ||
        has_empty_line(bytes_of(in.at + search->scanned - 2, in.len - (search->scanned - 2))))
        return true;
    search->scanned = (uint32_t)in.len;
    return false;
}

static enum parse_result scan_finish(const struct scanner *scan, struct bytes *in,
                                     struct head_search *search) {
    search->scanned = 0;
    if (scan->result == PARSE_OK)
        *in = bytes_after(*in, (size_t)(scan->rest.at - in->at));
    if (scan->result != PARSE_NEED_MORE)
        return scan->result;
    if (in->len >= search->limit)
        return PARSE_HEAD_TOO_LARGE;
    search->scanned = (uint32_t)in->len;
    return PARSE_NEED_MORE;
}

static bool hop_read_length(struct hop *hop, struct bytes value) {
    uint64_t length;
    if (!decimal_parse(value, &length) || (hop->lengths++ > 0 && length != hop->length))
        return false;
    hop->length = length;
    return true;
}

static bool hop_read_codings(struct hop *hop, struct bytes list) {
    hop->has_transfer_encoding = true;
    if (list.len == 0 || list.at[0] == ',' || list.at[list.len - 1] == ',')
        return false;
    for (struct bytes coding; members_next(&list, &coding); hop->codings++) {
        if (hop->ends_chunked)
            return false;
        hop->ends_chunked = text_same(coding, BYTES_LITERAL("chunked"));
    }
    return true;
}

/* A field that Connection names belongs to this hop (RFC 9110, 7.6.1). */
static bool hop_read_options(struct hop *hop, struct bytes list, struct fields *fields) {
    for (struct bytes option; members_next(&list, &option);) {
        if (++hop->options > CONNECTION_OPTIONS_MAX) {
            metric_add(&too_many_options, 1);
            return false;
        }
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
    return true;
}

static bool hop_read_field(struct hop *hop, const struct field *field, struct fields *fields) {
    switch (field->kind) {
    case FIELD_CONTENT_LENGTH:
        return hop_read_length(hop, field->value);
    case FIELD_TRANSFER_ENCODING:
        return hop_read_codings(hop, field->value);
    case FIELD_CONNECTION:
        return hop_read_options(hop, field->value, fields);
    case FIELD_HOST:
        hop->hosts++;
        hop->host = field->value;
        return true;
    case FIELD_UPGRADE:
        hop->upgrade = field->value;
        return true;
    case FIELD_TE:
        hop->takes_trailers |= members_include(field->value, BYTES_LITERAL("trailers"));
        return true;
    case FIELD_EXPECT:
        hop->expects_continue |= members_include(field->value, BYTES_LITERAL("100-continue"));
        return true;
    default:
        return true;
    }
}

static enum parse_result hop_read(struct hop *hop, struct fields *fields, enum http_version version) {
    *hop = (struct hop){ .length = LENGTH_UNSTATED };
    for (size_t i = 0; i < fields->count; i++)
        if (!hop_read_field(hop, &fields->items[i], fields))
            return PARSE_MALFORMED;
    hop->keeps_alive = !hop->closes && (version == HTTP_11 || hop->keeps_alive);
    if (!hop->has_transfer_encoding)
        return PARSE_OK;
    if (hop->lengths > 0 || version == HTTP_10 || !hop->ends_chunked) /* RFC 9112, 6.1 and 6.3 */
        return PARSE_MALFORMED;
    return hop->codings == 1 ? PARSE_OK : PARSE_UNSUPPORTED;
}

/* In a tunnel that carries HTTP again, requests would pass unrouted and with their own forwarding fields. */
static bool upgrade_may_pass(struct bytes offers) {
    for (struct bytes offer; members_next(&offers, &offer);)
        if (text_starts_with(offer, BYTES_LITERAL("h2")) || text_starts_with(offer, BYTES_LITERAL("http")) ||
            text_starts_with(offer, BYTES_LITERAL("tls")))
            return false;
    return true;
}

/* The authority of an absolute target replaces Host (RFC 9112, 3.2.2). */
static bool request_read_target(struct request *request) {
    struct bytes target = request->target;
    if (target.at[0] == '/' || target_valid(request->method, target))
        return true;
    if (text_starts_with(target, BYTES_LITERAL("https://")))
        target = bytes_after(target, sizeof "https://" - 1);
    else if (text_starts_with(target, BYTES_LITERAL("http://")))
        target = bytes_after(target, sizeof "http://" - 1);
    else
        return false;
    size_t len = 0;
    while (len < target.len && target.at[len] != '/' && target.at[len] != '?')
        len++;
    request->authority = bytes_first(target, len);
    request->target = bytes_after(target, len);
    if (request->target.len == 0 && bytes_equal(request->method, BYTES_LITERAL("OPTIONS")))
        request->target = BYTES_LITERAL("*"); /* RFC 9112, 3.2.4 */
    return authority_host(request->authority).len > 0;
}

static enum parse_result request_interpret(struct request *request) {
    if (bytes_equal(request->method, BYTES_LITERAL("CONNECT")))
        return PARSE_UNSUPPORTED;
    struct hop hop;
    enum parse_result result = hop_read(&hop, request->fields, request->version);
    if (result != PARSE_OK)
        return result;
    bool modern = request->version == HTTP_11;
    if (hop.lengths > 1 || hop.hosts > 1 || ((modern || hop.hosts > 0) && authority_host(hop.host).len == 0))
        return PARSE_MALFORMED;
    request->authority = hop.host;
    if (!request_read_target(request))
        return PARSE_MALFORMED;
    request->length = hop.length;
    request->framing = hop.ends_chunked ? FRAMING_STREAM : hop.lengths > 0 ? FRAMING_LENGTH : FRAMING_NONE;
    request->keep_alive = hop.keeps_alive;
    request->takes_trailers = modern && hop.takes_trailers;
    request->expects_continue = modern && hop.expects_continue;
    bool bodiless = request->framing == FRAMING_NONE || request->length == 0;
    if (modern && hop.upgrades && bodiless && upgrade_may_pass(hop.upgrade))
        request->upgrade = hop.upgrade;
    return PARSE_OK;
}

enum parse_result request_parse(struct bytes *in, struct head_search *search, struct request *request) {
    *request = (struct request){ .version = HTTP_11, .fields = request->fields };
    request->fields->count = 0;
    struct scanner scan;
    if (!scan_begin(&scan, *in, search, ENDS_ANY))
        return PARSE_NEED_MORE;
    request->method = scan_some(&scan, span_token(scan.rest));
    scan_expect(&scan, ' ');
    struct bytes target = scan_some(&scan, span_target(scan.rest));
    scan_expect(&scan, ' ');
    enum http_version version = scan_version(&scan);
    scan_line_end(&scan);
    if (scan.result == PARSE_OK) {
        request->target = target;
        request->version = version;
    } else if (scan.result == PARSE_NEED_MORE && in->len >= search->limit && target.len > 0) {
        return PARSE_TARGET_TOO_LONG;
    }
    scan.ends_allowed = scan.ends_seen;
    scan_fields(&scan, request->fields, false);
    enum parse_result result = scan_finish(&scan, in, search);
    return result == PARSE_OK ? request_interpret(request) : result;
}

static enum parse_result response_interpret(struct response *response, enum http_version version,
                                            bool answers_head) {
    struct hop hop;
    if (response->status < 100 || hop_read(&hop, response->fields, version) != PARSE_OK)
        return PARSE_MALFORMED;
    if (response->status == 101 && !upgrade_may_pass(hop.upgrade)) /* never offered (RFC 9110, 7.8) */
        return PARSE_MALFORMED;
    response->upgrade = hop.upgrade;
    response->length = response->status < 200 || response->status == 204 ? LENGTH_UNSTATED : hop.length;
    if (answers_head || !status_has_body(response->status)) /* RFC 9112, 6.3 */
        response->framing = FRAMING_NONE;
    else
        response->framing = hop.ends_chunked ? FRAMING_STREAM : hop.lengths ? FRAMING_LENGTH : FRAMING_CLOSE;
    /* A 204 that announces a body may send one, which would pass for the next response. */
    bool suspect = response->status == 204 && (hop.ends_chunked || (hop.lengths > 0 && hop.length > 0));
    response->keep_alive = hop.keeps_alive && response->framing != FRAMING_CLOSE && !suspect;
    return PARSE_OK;
}

enum parse_result response_parse(struct bytes *in, struct head_search *search, bool answers_head,
                                 struct response *response) {
    *response = (struct response){ .fields = response->fields };
    response->fields->count = 0;
    struct scanner scan;
    if (!scan_begin(&scan, *in, search, ENDS_ANY))
        return PARSE_NEED_MORE;
    enum http_version version = scan_version(&scan);
    scan_expect(&scan, ' ');
    for (int i = 0; i < 3; i++)
        response->status = response->status * 10 + scan_digit(&scan);
    if (scan_skip(&scan, ' '))
        response->reason = scan_take(&scan, span_value(scan.rest));
    scan_line_end(&scan);
    scan_fields(&scan, response->fields, true); /* RFC 9112, 5.1: a proxy removes those blanks */
    enum parse_result result = scan_finish(&scan, in, search);
    return result == PARSE_OK ? response_interpret(response, version, answers_head) : result;
}

enum parse_result trailers_parse(struct bytes *in, struct head_search *search, struct fields *trailers) {
    trailers->count = 0;
    struct scanner scan;
    if (!scan_begin(&scan, *in, search, ENDS_CRLF))
        return PARSE_NEED_MORE;
    scan_fields(&scan, trailers, false);
    fields_keep_plain(trailers);
    return scan_finish(&scan, in, search);
}
