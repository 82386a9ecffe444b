#include "dagent/proxy/outcome.h"

#include "common/base/metrics.h"

DEFINE_LIMIT_COUNTER(heads_too_large, "max_header_size")
DEFINE_LIMIT_COUNTER(header_timeouts, "header_timeout")
DEFINE_LIMIT_COUNTER(response_timeouts, "response_timeout")
DEFINE_LIMIT_COUNTER(stream_timeouts, "http_stream_timeout")

/* clang-format off */
const struct outcome_info outcomes[OUTCOME_COUNT] = {
    [OUTCOME_OK]               = { "ok",               0,   false, "" },
    [OUTCOME_CLIENT_LEFT]      = { "client_cut",       0,   true,  "" },
    [OUTCOME_CANCELLED]        = { "cancelled",        0,   false, "" },
    [OUTCOME_MALFORMED]        = { "bad_request",      400, true,  "The request is malformed, or its framing is ambiguous." },
    [OUTCOME_REQUEST_CUT]      = { "client_cut",       400, true,  "The request ended before it was complete." },
    [OUTCOME_HEADER_TIMEOUT]   = { "header_timeout",   408, true,  "The request's header did not arrive within header_timeout." },
    [OUTCOME_STREAM_TIMEOUT]   = { "stream_timeout",   408, true,  "Nothing moved within stream_timeout." },
    [OUTCOME_TARGET_TOO_LONG]  = { "target_too_long",  414, true,  "The request line is longer than max_header_size." },
    [OUTCOME_HEAD_TOO_LARGE]   = { "header_too_large", 431, true,  "The header is larger than max_header_size, or has more than 256 fields." },
    [OUTCOME_UNSUPPORTED]      = { "unsupported",      501, true,  "Neither CONNECT nor any transfer coding but chunked is supported." },
    [OUTCOME_BAD_VERSION]      = { "bad_version",      505, true,  "This connection speaks HTTP/1.x; HTTP/2 is chosen by ALPN." },
    [OUTCOME_MISDIRECTED]      = { "misdirected",      421, false, "This host needs a connection of its own, made under its name." },
    [OUTCOME_NOT_REPEATED]     = { "not_repeated",     502, true,  "The proxy failed during this request, which may or may not have taken effect." },
    [OUTCOME_LISTENER_GONE]    = { "listener_gone",    503, true,  "This connection's listener has been removed." },
    [OUTCOME_NO_ROUTE]         = { "no_route",         503, false, "No backend is configured for this host." },
    [OUTCOME_NO_MEMORY]        = { "no_memory",        503, true,  "The proxy is out of memory." },
    [OUTCOME_NO_SERVER]        = { "no_server",        503, false, "No server of the backend is up." },
    [OUTCOME_CONNECT_FAILED]   = { "connect_failed",   502, false, "The backend could not be reached." },
    [OUTCOME_CONNECT_TIMEOUT]  = { "connect_timeout",  504, false, "The backend accepted no connection within connect_timeout." },
    [OUTCOME_RESPONSE_TIMEOUT] = { "response_timeout", 504, false, "The backend did not answer within response_timeout." },
    [OUTCOME_BACKEND_CUT]      = { "backend_cut",      502, false, "The backend broke off before its response was complete." },
    [OUTCOME_BAD_RESPONSE]     = { "bad_response",     502, false, "The backend's response is malformed, or its header is larger than max_header_size." },
};
/* clang-format on */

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
    default:
        return OUTCOME_MALFORMED;
    }
}

enum outcome outcome_of_end(enum upstream_end end) {
    switch (end) {
    case UPSTREAM_NO_SERVER:
        return OUTCOME_NO_SERVER;
    case UPSTREAM_CONNECT_FAILED:
        return OUTCOME_CONNECT_FAILED;
    case UPSTREAM_CONNECT_TIMEOUT:
        return OUTCOME_CONNECT_TIMEOUT;
    default:
        return OUTCOME_BACKEND_CUT;
    }
}

void outcome_count(enum outcome outcome) {
    static const struct metric *const counters[OUTCOME_COUNT] = {
        [OUTCOME_TARGET_TOO_LONG] = &heads_too_large,    [OUTCOME_HEAD_TOO_LARGE] = &heads_too_large,
        [OUTCOME_HEADER_TIMEOUT] = &header_timeouts,     [OUTCOME_STREAM_TIMEOUT] = &stream_timeouts,
        [OUTCOME_RESPONSE_TIMEOUT] = &response_timeouts,
    };
    if (counters[outcome])
        metric_add(counters[outcome], 1);
}
