#include "dagent/http1/parser.h"

#include "dagent/proxy/syntax.h"

/* A request typed by hand may end all its lines with LF (RFC 9112, 2.2). Among lines that end in CRLF, a bare
 * LF is refused: a proxy in front of us may have taken it for part of a value. */
enum line_ends { ENDS_CRLF = 1, ENDS_LF = 2, ENDS_ANY = ENDS_CRLF | ENDS_LF };

enum { EMPTY_LINES_MAX = 8 }; /* before a status line, left over from the body before it */

struct scanner { /* after the first fault, it takes nothing more */
    struct bytes rest;
    enum parse_result result;
    unsigned ends_allowed, ends_seen;
};

static void scan_fail(struct scanner *scan, enum parse_result result) {
    if (scan->result == PARSE_OK)
        scan->result = result;
    scan->rest.len = 0;
}

/* The next byte is not what the grammar wants, or has not come yet. */
static void scan_stuck(struct scanner *scan, enum parse_result refusal) {
    scan_fail(scan, scan->rest.len == 0 ? PARSE_NEED_MORE : refusal);
}

static struct bytes scan_take(struct scanner *scan, size_t len) {
    struct bytes taken = bytes_first(scan->rest, len);
    scan->rest = bytes_of(scan->rest.at + taken.len, scan->rest.len - taken.len);
    return taken;
}

static struct bytes scan_some(struct scanner *scan, size_t len, enum parse_result refusal) {
    if (len == 0)
        scan_stuck(scan, refusal);
    return scan_take(scan, len);
}

static bool scan_sees(const struct scanner *scan, uint8_t c) {
    return scan->rest.len > 0 && scan->rest.at[0] == c;
}

static bool scan_sees_line_end(const struct scanner *scan) {
    return scan_sees(scan, '\r') || scan_sees(scan, '\n');
}

static bool scan_skip(struct scanner *scan, uint8_t c) {
    return scan_sees(scan, c) && scan_take(scan, 1).len > 0;
}

static inline bool scan_skip_blanks(struct scanner *scan) {
    size_t len = 0;
    while (len < scan->rest.len && char_is_blank(scan->rest.at[len]))
        len++;
    return scan_take(scan, len).len > 0;
}

static void scan_expect(struct scanner *scan, uint8_t c, enum parse_result refusal) {
    if (!scan_skip(scan, c))
        scan_stuck(scan, refusal);
}

/* Any run of blanks separates the words of the first line (RFC 9112, 3 and 4). */
static void scan_expect_blanks(struct scanner *scan, enum parse_result refusal) {
    if (!scan_skip_blanks(scan))
        scan_stuck(scan, refusal);
}

static unsigned scan_digit(struct scanner *scan, enum parse_result refusal) {
    struct bytes digit = scan_some(scan, scan->rest.len > 0 && char_is_digit(scan->rest.at[0]), refusal);
    return digit.len > 0 ? digit.at[0] - (unsigned)'0' : 0;
}

/* `refusal` is for any other byte. */
static inline void scan_line_end(struct scanner *scan, enum parse_result refusal) {
    unsigned end = scan_skip(scan, '\r') ? ENDS_CRLF : ENDS_LF;
    scan_expect(scan, '\n', end == ENDS_CRLF ? PARSE_BAD_LINE_END : refusal);
    scan->ends_seen |= end;
    if (!(end & scan->ends_allowed))
        scan_fail(scan, PARSE_BAD_LINE_END);
}

static enum http_version scan_version(struct scanner *scan) {
    for (const char *c = "HTTP/"; *c; c++)
        scan_expect(scan, (uint8_t)*c, PARSE_BAD_START_LINE);
    unsigned major = scan_digit(scan, PARSE_BAD_START_LINE);
    scan_expect(scan, '.', PARSE_BAD_START_LINE);
    unsigned minor = scan_digit(scan, PARSE_BAD_START_LINE);
    if (major != 1)
        scan_fail(scan, PARSE_BAD_VERSION);
    return minor == 0 ? HTTP_10 : HTTP_11;
}

static inline struct bytes scan_rest_of_line(struct scanner *scan) {
    struct bytes text = blanks_trim(scan_take(scan, span_value(scan->rest)));
    scan_line_end(scan, PARSE_BAD_FIELD_VALUE);
    return text;
}

static bool name_concerns_framing(struct bytes name) {
    enum field_kind kind = field_kind_of(name);
    return kind == FIELD_HOST || kind == FIELD_CONTENT_LENGTH || kind == FIELD_TRANSFER_ENCODING;
}

/* Joins the lines that continue a value, with a space (RFC 9112, 5.2). A parser that knows no folding would
 * take each for a field, or a blank one for the head's end, so none may matter to the framing. */
static struct bytes scan_unfold(struct scanner *scan, struct fields *fields, struct bytes name,
                                struct bytes value) {
    struct scanner again = *scan;
    if (name_concerns_framing(name))
        scan_fail(scan, PARSE_BAD_FOLDING);
    while (scan_skip_blanks(scan)) {
        struct bytes line = scan_rest_of_line(scan);
        if (line.len == 0 || name_concerns_framing(bytes_first(line, span_token(line))))
            scan_fail(scan, PARSE_BAD_FOLDING);
    }
    if (scan->result != PARSE_OK)
        return value;
    size_t size = value.len + (again.rest.len - scan->rest.len);
    uint8_t *joined = fields_allocate(fields, size);
    if (!joined) {
        scan_fail(scan, PARSE_NO_MEMORY);
        return value;
    }
    struct writer out = writer_of(joined, size);
    put_bytes(&out, value);
    while (scan_skip_blanks(&again)) {
        put_u8(&out, ' ');
        put_bytes(&out, scan_rest_of_line(&again));
    }
    return blanks_trim(bytes_of(joined, out.len));
}

/* Servers send names such as "X/Y", and lines without a colon. Such a line means nothing, and is dropped. */
static void scan_drop_line(struct scanner *scan, struct bytes name) {
    if (name_concerns_framing(name) || scan_sees(scan, '\0'))
        scan_stuck(scan, PARSE_BAD_FIELD_NAME);
    do
        scan_rest_of_line(scan);
    while (scan_skip_blanks(scan));
}

static void scan_field(struct scanner *scan, struct fields *fields, enum sender sender) {
    if (scan_skip_blanks(scan))
        scan_fail(scan, PARSE_BAD_FOLDING);
    struct bytes name = scan_take(scan, span_token(scan->rest));
    if (sender == FROM_SERVER) /* RFC 9112, 5.1 */
        scan_skip_blanks(scan);
    if (name.len == 0 || !scan_skip(scan, ':')) {
        if (sender == FROM_SERVER)
            scan_drop_line(scan, name);
        else
            scan_stuck(scan, PARSE_BAD_FIELD_NAME);
        return;
    }
    struct bytes value = scan_rest_of_line(scan);
    if (scan->rest.len > 0 && char_is_blank(scan->rest.at[0]))
        value = scan_unfold(scan, fields, name, value);
    if (scan->result == PARSE_OK && !fields_add(fields, name, value))
        scan_fail(scan, PARSE_NO_MEMORY);
}

/* Up to and with the empty line. */
static void scan_fields(struct scanner *scan, struct fields *fields, enum sender sender) {
    while (scan->result == PARSE_OK && !scan_sees_line_end(scan))
        scan_field(scan, fields, sender);
    scan_line_end(scan, PARSE_BAD_LINE_END);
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

enum parse_result request_parse(struct bytes *in, struct head_search *search, struct request *request) {
    *request = (struct request){ .version = HTTP_11, .fields = request->fields };
    request->fields->count = 0;
    struct scanner scan;
    if (!scan_begin(&scan, *in, search, ENDS_ANY))
        return PARSE_NEED_MORE;
    request->method = scan_some(&scan, span_token(scan.rest), PARSE_BAD_METHOD);
    scan_expect_blanks(&scan, PARSE_BAD_METHOD);
    struct bytes target = scan_some(&scan, span_target(scan.rest), PARSE_BAD_TARGET);
    scan_expect_blanks(&scan, scan_sees_line_end(&scan) ? PARSE_BAD_START_LINE : PARSE_BAD_TARGET);
    if (scan.rest.len > 0 && char_lower(scan.rest.at[0]) != 'h') /* the blank was within the target */
        scan_fail(&scan, PARSE_BAD_TARGET);
    enum http_version version = scan_version(&scan);
    scan_skip_blanks(&scan);
    scan_line_end(&scan, PARSE_BAD_START_LINE);
    if (scan.result == PARSE_OK) {
        request->target = target;
        request->version = version;
    } else if (scan.result == PARSE_NEED_MORE && in->len >= search->limit && target.len > 0) {
        return PARSE_TARGET_TOO_LONG;
    }
    scan.ends_allowed = scan.ends_seen;
    scan_fields(&scan, request->fields, FROM_CLIENT);
    enum parse_result result = scan_finish(&scan, in, search);
    return result == PARSE_OK ? request_validate(request, false) : result;
}

enum parse_result response_parse(struct bytes *in, struct head_search *search, bool answers_head,
                                 struct response *response) {
    *response = (struct response){ .fields = response->fields };
    response->fields->count = 0;
    struct scanner scan;
    if (!scan_begin(&scan, *in, search, ENDS_ANY))
        return PARSE_NEED_MORE;
    for (unsigned lines = 0; lines < EMPTY_LINES_MAX && scan_sees_line_end(&scan); lines++)
        scan_line_end(&scan, PARSE_BAD_LINE_END);
    enum http_version version = scan_version(&scan);
    scan_expect_blanks(&scan, PARSE_BAD_START_LINE);
    for (int i = 0; i < 3; i++)
        response->status = response->status * 10 + scan_digit(&scan, PARSE_BAD_STATUS);
    if (!scan_sees_line_end(&scan))
        scan_expect_blanks(&scan, PARSE_BAD_STATUS);
    response->reason = scan_rest_of_line(&scan);
    scan_fields(&scan, response->fields, FROM_SERVER);
    enum parse_result result = scan_finish(&scan, in, search);
    return result == PARSE_OK ? response_validate(response, version, answers_head) : result;
}

enum parse_result trailers_parse(struct bytes *in, struct head_search *search, enum sender sender,
                                 struct fields *trailers) {
    trailers->count = 0;
    struct scanner scan;
    if (!scan_begin(&scan, *in, search, sender == FROM_SERVER ? ENDS_ANY : ENDS_CRLF))
        return PARSE_NEED_MORE;
    scan_fields(&scan, trailers, sender);
    fields_keep_plain(trailers);
    return scan_finish(&scan, in, search);
}
