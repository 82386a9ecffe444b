/* Reads the messages of HTTP/1.x (RFC 9112). Whatever two parsers could read differently is refused.
 * Each function takes what it has read off the front of `in`, and its results are views of those bytes. */
#pragma once

#include "dagent/proxy/message.h"

/* A refusal is the status that a client gets for it. */
enum parse_result {
    PARSE_OK,
    PARSE_NEED_MORE,
    PARSE_MALFORMED = 400,
    PARSE_TARGET_TOO_LONG = 414,
    PARSE_HEAD_TOO_LARGE = 431,
    PARSE_UNSUPPORTED = 501,
    PARSE_BAD_VERSION = 505,
};

/* Carries on from call to call, so that a head that comes byte by byte is still read only twice. */
struct head_search {
    uint32_t limit;   /* on the size of a head or a trailer section */
    uint32_t scanned; /* start at 0 */
};

/* The caller sets `fields`. After a refusal, the method and the target are set if they were read. */
enum parse_result request_parse(struct bytes *in, struct head_search *search, struct request *request);
enum parse_result response_parse(struct bytes *in, struct head_search *search, bool answers_head,
                                 struct response *response);
enum parse_result trailers_parse(struct bytes *in, struct head_search *search, struct fields *trailers);
