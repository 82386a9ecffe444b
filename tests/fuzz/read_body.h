/* What our own parser makes of a body, to compare with what strict_http1.h reads on the next hop. */
#pragma once

#include "dagent/http1/body_reader.h"
#include "tests/fuzz/strict_http1.h"

/* Whether it is complete. */
static inline bool read_body(struct bytes *in, struct body_reader reader, uint64_t *hash) {
    LOCAL_FIELDS(trailers);
    struct body body;
    enum parse_result result;
    *hash = 0;
    do {
        result = body_read(&reader, in, &trailers, &body);
        for (size_t i = 0; i < body.count; i++)
            *hash = strict_hash(*hash, body.views[i]);
    } while (result == PARSE_OK && !body.last);
    return body.last;
}
