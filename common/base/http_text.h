/* Values of HTTP fields that both the GAgent and the DAgent write. */
#pragma once

#include <time.h>

#include "common/base/buffer.h"

struct http_date {
    char text[32];
};

struct http_date http_date(time_t when); /* RFC 9110, 5.6.7 */

/* Appends a client's path and query to a URL, and percent-encodes every byte that could end the URL or be
 * read as markup or as a slash. False without memory. */
MUST_CHECK bool http_append_target(struct buffer *out, struct bytes target);
