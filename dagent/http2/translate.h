/* Between header lists and the proxy's requests and responses (RFC 9113, 8). What holds for every version of
 * HTTP is checked in proxy/validate.c. */
#pragma once

#include "dagent/http2/header_list.h"
#include "dagent/proxy/validate.h"

/* The results are views of the list, and the caller sets `fields` to an empty list. `ended`: no body follows.
 * PARSE_MALFORMED says that the list breaks a rule of HTTP/2 itself, which is an error of the stream. */
enum parse_result request_from_headers(const struct header_list *list, bool ended, struct request *request);
enum parse_result response_from_headers(const struct header_list *list, bool answers_head,
                                        struct response *response);
enum parse_result trailers_from_headers(const struct header_list *list, struct fields *trailers);

/* They append to the list. False without memory. */
MUST_CHECK bool request_to_headers(const struct request *request, bool over_tls, struct header_list *list);
MUST_CHECK bool response_to_headers(const struct response *response, struct header_list *list);
MUST_CHECK bool trailers_to_headers(const struct fields *trailers, struct header_list *list);
