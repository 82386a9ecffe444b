/* Finds the content and the end of an HTTP/1.x body (RFC 9112, 6 and 7), and copies none of it. */
#pragma once

#include "dagent/http1/parser.h"

enum { CHUNK_LINE_MAX = 4096 };

enum body_phase {
    BODY_DONE,
    BODY_COUNTED,
    BODY_UNTIL_CLOSE,
    CHUNK_SIZE,
    CHUNK_DATA,
    CHUNK_END,
    CHUNK_TRAILERS
};

struct body_reader {
    uint64_t left; /* of the body, or of the current chunk */
    struct head_search trailers;
    enum body_phase phase;
    enum sender sender;
};

struct body_reader body_reader_of(enum body_framing framing, uint64_t length, uint32_t trailers_limit,
                                  enum sender sender);

/* Takes the next piece off the front of `in`. PARSE_OK: it is the last, or more of `in` can be read at
 * once. PARSE_NEED_MORE: what is left of `in` must be offered again, with more after it. Both may yield
 * content. */
enum parse_result body_read(struct body_reader *reader, struct bytes *in, struct fields *trailers,
                            struct body *body);
