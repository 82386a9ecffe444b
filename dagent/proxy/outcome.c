#include "dagent/proxy/outcome.h"

#include "common/base/metrics.h"

DEFINE_LIMIT_COUNTER(heads_too_large, "max_header_size")
DEFINE_LIMIT_COUNTER(header_timeouts, "header_timeout")
DEFINE_LIMIT_COUNTER(response_timeouts, "response_timeout")
DEFINE_LIMIT_COUNTER(stream_timeouts, "http_stream_timeout")
DEFINE_LIMIT_COUNTER(bodies_too_large, "max_body_size")
DEFINE_LIMIT_COUNTER(rates_exceeded, "max_request_rate")
DEFINE_LIMIT_COUNTER(chunk_lines_too_long, "chunk_line")
DEFINE_LIMIT_COUNTER(too_many_options, "connection_options")

/* clang-format off */
const struct outcome_info outcomes[OUTCOME_COUNT] = {
    [OUTCOME_OK]               = { "ok",               0,   false, "" },
    [OUTCOME_CLIENT_LEFT]      = { "client_cut",       0,   true,  "" },
    [OUTCOME_CANCELLED]        = { "cancelled",        0,   false, "" },
    [OUTCOME_PROXY_CUT]        = { "proxy_cut",        0,   true,  "" },
    [OUTCOME_MOVED]            = { "moved",            0,   true,  "" },
    [OUTCOME_MALFORMED]        = { "bad_request",      400, true,  "The request is malformed, or its framing is ambiguous." },
    [OUTCOME_REQUEST_CUT]      = { "client_cut",       400, true,  "The request ended before it was complete." },
    [OUTCOME_HEADER_TIMEOUT]   = { "header_timeout",   408, true,  "The request's header did not arrive within header_timeout." },
    [OUTCOME_STREAM_TIMEOUT]   = { "stream_timeout",   408, true,  "Nothing moved within stream_timeout." },
    [OUTCOME_BODY_TOO_LARGE]   = { "body_too_large",   413, false, "The request's body is larger than max_body_size." },
    [OUTCOME_TARGET_TOO_LONG]  = { "target_too_long",  414, true,  "The request line is longer than max_header_size." },
    [OUTCOME_HEAD_TOO_LARGE]   = { "header_too_large", 431, true,  "The header is larger than max_header_size." },
    [OUTCOME_UNSUPPORTED]      = { "unsupported",      501, true,  "Neither CONNECT nor any transfer coding but chunked is supported." },
    [OUTCOME_BAD_VERSION]      = { "bad_version",      505, true,  "This connection speaks HTTP/1.x; HTTP/2 is chosen by ALPN." },
    [OUTCOME_MISDIRECTED]      = { "misdirected",      421, false, "This host needs a connection of its own, made under its name." },
    [OUTCOME_BAD_PATH]         = { "bad_path",         400, false, "The path could be read in more than one way." },
    [OUTCOME_DENIED]           = { "denied",           403, false, "This address may not make this request." },
    [OUTCOME_NO_CERTIFICATE]   = { "no_certificate",   403, false, "This request needs a client certificate." },
    [OUTCOME_RATE_LIMITED]     = { "rate_limited",     429, false, "This address has made more requests than max_request_rate allows." },
    [OUTCOME_REDIRECTED]       = { "redirected",       308, false, "The Location field says where to go." },
    [OUTCOME_NOT_REPEATED]     = { "not_repeated",     502, true,  "The proxy failed during this request, which may or may not have taken effect." },
    [OUTCOME_NOT_CONTINUED]    = { "not_continued",    502, true,  "The backend did not send the rest of the same download." },
    [OUTCOME_LISTENER_GONE]    = { "listener_gone",    503, true,  "This connection's listener has been removed." },
    [OUTCOME_NO_ROUTE]         = { "no_route",         503, false, "No backend is configured for this host." },
    [OUTCOME_NO_MEMORY]        = { "no_memory",        503, true,  "The proxy is out of memory." },
    [OUTCOME_NO_SERVER]        = { "no_server",        503, false, "No server of the backend is up." },
    [OUTCOME_BACKEND_BUSY]     = { "backend_busy",     503, false, "The backend is at max_connections, and its queue passed max_queue or queue_timeout." },
    [OUTCOME_CONNECT_FAILED]   = { "connect_failed",   502, false, "The backend could not be reached." },
    [OUTCOME_CONNECT_TIMEOUT]  = { "connect_timeout",  504, false, "The backend accepted no connection within connect_timeout." },
    [OUTCOME_RESPONSE_TIMEOUT] = { "response_timeout", 504, false, "The backend did not answer within response_timeout." },
    [OUTCOME_BACKEND_REFUSED]  = { "backend_refused",  502, false, "The backend did not process the request, and it could not be sent again." },
    [OUTCOME_BACKEND_CUT]      = { "backend_cut",      502, false, "The backend broke off before its response was complete." },
    [OUTCOME_BAD_RESPONSE]     = { "bad_response",     502, false, "The backend's response is not valid." },
    [OUTCOME_CLIENT_TRUNCATED]        = { "client_truncated",        0, true, "" },
    [OUTCOME_BACKEND_STOPPED_READING] = { "backend_stopped_reading", 0, true, "" },
    [OUTCOME_HANDED_OVER]             = { "handed_over",             0, true, "" },
};

static const char *const refusal_texts[PARSE_RESULT_COUNT] = {
    [PARSE_BAD_START_LINE]      = "The first line is not a request line or status line of HTTP/1.x.",
    [PARSE_BAD_METHOD]          = "The method is missing, or is not a token.",
    [PARSE_BAD_TARGET]          = "The target is not a path or an http(s) URL, or holds a space, a control byte or a #.",
    [PARSE_BAD_STATUS]          = "The status code is not valid.",
    [PARSE_BAD_FIELD_NAME]      = "A field's name is not a token that is followed at once by a colon.",
    [PARSE_BAD_FIELD_VALUE]     = "A field's value holds a CR, LF, NUL, VT or FF.",
    [PARSE_BAD_FOLDING]         = "A folded line is blank, follows no field, or concerns Host or the framing.",
    [PARSE_BAD_LINE_END]        = "A line ends in a bare CR, or in a bare LF where CRLF is needed.",
    [PARSE_NO_HOST]             = "The Host field is missing.",
    [PARSE_TWO_HOSTS]           = "There is more than one Host.",
    [PARSE_BAD_HOST]            = "The Host is not a name or an address with an optional port.",
    [PARSE_BAD_LENGTH]          = "Content-Length is not one decimal number, or is not the body's length.",
    [PARSE_LENGTH_AND_CHUNKS]   = "There is both a Content-Length and a Transfer-Encoding.",
    [PARSE_BAD_CODING]          = "Transfer-Encoding must be just chunked, and needs HTTP/1.1.",
    [PARSE_BAD_CHUNK]           = "A chunk has a bad size, or a line of it does not end in CRLF.",
    [PARSE_CHUNK_LINE_TOO_LONG] = "A chunk's size line is over 4 KiB, the chunk_line limit.",
    [PARSE_TOO_MANY_OPTIONS]    = "Connection has over 32 options, the connection_options limit.",
    [PARSE_BAD_UPGRADE]         = "The 101 names no protocol that was offered.",
    [PARSE_HEAD_TOO_LARGE]      = "The header is larger than max_header_size.",
};
/* clang-format on */

enum outcome outcome_of_verdict(enum route_verdict verdict) {
    static const enum outcome by_verdict[] = {
        [ROUTE_FOUND] = OUTCOME_OK,
        [ROUTE_NONE] = OUTCOME_NO_ROUTE,
        [ROUTE_MISDIRECTED] = OUTCOME_MISDIRECTED,
        [ROUTE_AMBIGUOUS] = OUTCOME_BAD_PATH,
        [ROUTE_DENIED] = OUTCOME_DENIED,
        [ROUTE_NEEDS_CERTIFICATE] = OUTCOME_NO_CERTIFICATE,
        [ROUTE_NO_MEMORY] = OUTCOME_NO_MEMORY,
    };
    return by_verdict[verdict];
}

enum outcome outcome_of_refusal(enum parse_result refusal) {
    switch (refusal) {
    case PARSE_TARGET_TOO_LONG:
        return OUTCOME_TARGET_TOO_LONG;
    case PARSE_HEAD_TOO_LARGE:
        return OUTCOME_HEAD_TOO_LARGE;
    case PARSE_UNSUPPORTED:
        return OUTCOME_UNSUPPORTED;
    case PARSE_BAD_VERSION:
        return OUTCOME_BAD_VERSION;
    case PARSE_NO_MEMORY:
        return OUTCOME_NO_MEMORY;
    default:
        return OUTCOME_MALFORMED;
    }
}

const char *refusal_text(enum parse_result refusal) {
    return refusal_texts[refusal];
}

void outcome_count(enum outcome outcome) {
    static const struct metric *const counters[OUTCOME_COUNT] = {
        [OUTCOME_BODY_TOO_LARGE] = &bodies_too_large,    [OUTCOME_RATE_LIMITED] = &rates_exceeded,
        [OUTCOME_HEADER_TIMEOUT] = &header_timeouts,     [OUTCOME_STREAM_TIMEOUT] = &stream_timeouts,
        [OUTCOME_RESPONSE_TIMEOUT] = &response_timeouts,
    };
    if (counters[outcome])
        metric_add(counters[outcome], 1);
}

void refusal_count(enum parse_result refusal) {
    static const struct metric *const counters[PARSE_RESULT_COUNT] = {
        [PARSE_TARGET_TOO_LONG] = &heads_too_large,
        [PARSE_HEAD_TOO_LARGE] = &heads_too_large,
        [PARSE_CHUNK_LINE_TOO_LONG] = &chunk_lines_too_long,
        [PARSE_TOO_MANY_OPTIONS] = &too_many_options,
    };
    if (counters[refusal])
        metric_add(counters[refusal], 1);
}
