/* What makes a request or a response acceptable, in every version of HTTP. A codec splits a message into its
 * parts, and these functions judge them. */
#pragma once

#include "dagent/proxy/message.h"

/* All after PARSE_NEED_MORE are refusals. outcome.c has the status and the explanation of each. */
enum parse_result {
    PARSE_OK,
    PARSE_NEED_MORE,
    PARSE_MALFORMED, /* for a fault that has no name below */
    PARSE_BAD_START_LINE,
    PARSE_BAD_METHOD,
    PARSE_BAD_TARGET,
    PARSE_BAD_STATUS,
    PARSE_BAD_FIELD_NAME,
    PARSE_BAD_FIELD_VALUE,
    PARSE_BAD_FOLDING,
    PARSE_BAD_LINE_END,
    PARSE_NO_HOST,
    PARSE_TWO_HOSTS,
    PARSE_BAD_HOST,
    PARSE_BAD_LENGTH,
    PARSE_LENGTH_AND_CHUNKS,
    PARSE_BAD_CODING,
    PARSE_BAD_CHUNK,
    PARSE_CHUNK_LINE_TOO_LONG,
    PARSE_TOO_MANY_OPTIONS,
    PARSE_BAD_UPGRADE,
    PARSE_TARGET_TOO_LONG,
    PARSE_HEAD_TOO_LARGE,
    PARSE_UNSUPPORTED,
    PARSE_BAD_VERSION,
    PARSE_NO_MEMORY,
    PARSE_RESULT_COUNT,
};

/* Checks a field that came as a name and a value, trims the value and adds it. */
enum parse_result fields_accept(struct fields *fields, struct bytes name, struct bytes value,
                                bool never_indexed);

/* The codec has set the version, method, target and fields, and in HTTP/2 the authority; this sets the rest.
 * `ended` is for HTTP/2: the head ended the stream. */
enum parse_result request_validate(struct request *request, bool ended);
/* The codec has set the status and the fields, and perhaps the reason; this sets the rest. */
enum parse_result response_validate(struct response *response, enum http_version version, bool answers_head);
