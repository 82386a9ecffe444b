/* Writes the messages of HTTP/1.1. Framing and the other fields of one hop are always written afresh. */
#pragma once

#include "common/base/buffer.h"
#include "dagent/proxy/message.h"
#include "dagent/proxy/syntax.h"

/* The parts of one write: at most one head, then at most one stretch of body, which is not copied. */
struct composition {
    struct bytes parts[BODY_VIEWS_MAX + 5];
    size_t count;
    bool failed; /* for lack of memory */
    struct buffer head, tail;
    struct digits chunk_size;
};

enum persistence { PERSIST_UNSAID, PERSIST_KEEP_ALIVE, PERSIST_CLOSE };

void composition_init(struct composition *out);
void composition_free(struct composition *out);

void compose_request(struct composition *out, const struct request *request);
void compose_response(struct composition *out, const struct response *response, bool chunked,
                      enum persistence persistence);
/* Only a chunked body can carry trailers. */
void compose_body(struct composition *out, const struct body *body, bool chunked);

const char *status_reason(unsigned status); /* "" if it is not a common one */
