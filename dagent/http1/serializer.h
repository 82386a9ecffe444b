/* Writes the messages of HTTP/1.1. Framing and the other fields of one hop are always written afresh. */
#pragma once

#include "common/base/buffer.h"
#include "dagent/proxy/message.h"
#include "dagent/proxy/syntax.h"

/* The parts of one write: at most one head, then at most one piece of body, which is not copied. */
struct serializer {
    struct bytes parts[BODY_VIEWS_MAX + 5];
    size_t count;
    bool failed; /* for lack of memory */
    struct buffer head, tail;
    struct digits chunk_size;
};

enum persistence { PERSIST_UNSAID, PERSIST_KEEP_ALIVE, PERSIST_CLOSE };

void serializer_init(struct serializer *out);
void serializer_free(struct serializer *out);

void serialize_request(struct serializer *out, const struct request *request);
void serialize_response(struct serializer *out, const struct response *response, bool chunked,
                        enum persistence persistence);
/* Only a chunked body can carry trailers. */
void serialize_body(struct serializer *out, const struct body *body, bool chunked);
