/* Reads the heads of HTTP/1.x (RFC 9112). It is lenient where the RFC allows that, since every message is
 * written afresh, but refuses a request whose end two parsers could find in different places.
 * Each function takes what it has read off the front of `in`, and its results are views of those bytes. */
#pragma once

#include "dagent/proxy/validate.h"

/* Carries on from call to call, so that a head that comes byte by byte is still read only twice. */
struct head_search {
    uint32_t limit;   /* on the size of a head or a trailer section */
    uint32_t scanned; /* start at 0 */
};

enum sender { FROM_CLIENT, FROM_SERVER };

/* The caller sets `fields`. After a refusal, the method and the target are set if they were read. */
enum parse_result request_parse(struct bytes *in, struct head_search *search, struct request *request);
enum parse_result response_parse(struct bytes *in, struct head_search *search, bool answers_head,
                                 struct response *response);
enum parse_result trailers_parse(struct bytes *in, struct head_search *search, enum sender sender,
                                 struct fields *trailers);
