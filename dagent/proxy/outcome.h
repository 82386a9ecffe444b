/* Every way that an exchange or a relay can end, and what the client and the logs are told. */
#pragma once

#include "common/config/routing.h"
#include "dagent/backend/upstream.h"
#include "dagent/proxy/validate.h"

enum outcome {
    OUTCOME_OK,
    OUTCOME_CLIENT_LEFT,
    OUTCOME_CANCELLED,
    OUTCOME_PROXY_CUT,
    OUTCOME_MOVED,
    OUTCOME_MALFORMED,
    OUTCOME_REQUEST_CUT,
    OUTCOME_HEADER_TIMEOUT,
    OUTCOME_STREAM_TIMEOUT,
    OUTCOME_BODY_TOO_LARGE,
    OUTCOME_TARGET_TOO_LONG,
    OUTCOME_HEAD_TOO_LARGE,
    OUTCOME_UNSUPPORTED,
    OUTCOME_BAD_VERSION,
    OUTCOME_MISDIRECTED,
    OUTCOME_BAD_PATH,
    OUTCOME_DENIED,
    OUTCOME_NO_CERTIFICATE,
    OUTCOME_RATE_LIMITED,
    OUTCOME_REDIRECTED,
    OUTCOME_NOT_REPEATED,
    OUTCOME_NOT_CONTINUED,
    OUTCOME_LISTENER_GONE,
    OUTCOME_NO_ROUTE,
    OUTCOME_NO_MEMORY,
    OUTCOME_NO_SERVER,
    OUTCOME_BACKEND_BUSY,
    OUTCOME_CONNECT_FAILED,
    OUTCOME_CONNECT_TIMEOUT,
    OUTCOME_RESPONSE_TIMEOUT,
    OUTCOME_BACKEND_REFUSED,
    OUTCOME_BACKEND_CUT,
    OUTCOME_BAD_RESPONSE,
    /* Only for relays. */
    OUTCOME_CLIENT_TRUNCATED,
    OUTCOME_BACKEND_STOPPED_READING,
    OUTCOME_HANDED_OVER,
    OUTCOME_COUNT,
};

struct outcome_info {
    const char *word; /* for the access log */
    unsigned status;  /* of the page, if no response has begun */
    bool closes;      /* the client's connection serves no further request */
    const char *text; /* on the page and in the error log */
};

extern const struct outcome_info outcomes[OUTCOME_COUNT];

enum reset_code { /* RFC 9113, 7 */
                  RESET_PROTOCOL_ERROR = 0x1,
                  RESET_INTERNAL_ERROR = 0x2,
                  RESET_REFUSED = 0x7,
                  RESET_CANCEL = 0x8,
                  RESET_ENHANCE_YOUR_CALM = 0xb,
                  RESET_INADEQUATE_SECURITY = 0xc,
};

enum outcome outcome_of_verdict(enum route_verdict verdict);
/* For a request that is refused. */
enum outcome outcome_of_refusal(enum parse_result refusal);
/* What is wrong with a request or a response, in a sentence. NULL if the outcome's text says all. */
const char *refusal_text(enum parse_result refusal);
/* These count it, if a limit brought it about. */
void outcome_count(enum outcome outcome);
void refusal_count(enum parse_result refusal);
