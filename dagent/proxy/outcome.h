/* Every way that an exchange can end, and what the client and the logs are told. */
#pragma once

#include "dagent/backend/upstream.h"
#include "dagent/http1/parser.h"

enum outcome {
    OUTCOME_OK,
    OUTCOME_CLIENT_LEFT,
    OUTCOME_CANCELLED,
    OUTCOME_MALFORMED,
    OUTCOME_REQUEST_CUT,
    OUTCOME_HEADER_TIMEOUT,
    OUTCOME_STREAM_TIMEOUT,
    OUTCOME_TARGET_TOO_LONG,
    OUTCOME_HEAD_TOO_LARGE,
    OUTCOME_UNSUPPORTED,
    OUTCOME_BAD_VERSION,
    OUTCOME_MISDIRECTED,
    OUTCOME_NOT_REPEATED,
    OUTCOME_LISTENER_GONE,
    OUTCOME_NO_ROUTE,
    OUTCOME_NO_MEMORY,
    OUTCOME_NO_SERVER,
    OUTCOME_CONNECT_FAILED,
    OUTCOME_CONNECT_TIMEOUT,
    OUTCOME_RESPONSE_TIMEOUT,
    OUTCOME_BACKEND_CUT,
    OUTCOME_BAD_RESPONSE,
    OUTCOME_COUNT,
};

struct outcome_info {
    const char *word; /* for the access log */
    unsigned status;  /* of the page, if no response has begun */
    bool closes;      /* the client's connection serves no further request */
    const char *text; /* on the page and in the error log */
};

extern const struct outcome_info outcomes[OUTCOME_COUNT];

enum outcome outcome_of_refusal(enum parse_result refusal);
/* For a connection that ended before its response did. */
enum outcome outcome_of_end(enum upstream_end end);
/* Counts it, if a limit brought it about. */
void outcome_count(enum outcome outcome);
